"""Published experiments, one script each. From the repository's root:

python -m examples.reproductions.movielens --data PATH --output FOLDER
"""
