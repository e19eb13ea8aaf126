"""Local averages: neighbours, kernel smoothing and forests."""
