"""Side-by-side comparisons with peers. Run each as ``python -m asv_benchmarks.compare.<topic>``."""
