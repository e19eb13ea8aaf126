"""One module for each table of the performance page: its docstring is the title, and ``JOBS`` are the rows."""
