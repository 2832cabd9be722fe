"""One ranking task over several sources: a simulated forum, MovieLens, Change My View and your own file."""
