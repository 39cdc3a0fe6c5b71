"""Reading what users have on disk: folders, text and tables, and pickles of plain data."""
