"""A preset is a data file that is merged under the user's element. No vendor has a branch in the code."""
