"""Rankings, judged against rankings or against ratings."""
