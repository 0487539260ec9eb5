"""The files of the UAI competitions."""
