"""Every public operation against its fastest peer. Run it as ``python -m asv_benchmarks.sweep [pattern]``."""
