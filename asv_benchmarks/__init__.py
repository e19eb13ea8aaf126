"""The benchmarks. docs/development.md lists their commands."""
