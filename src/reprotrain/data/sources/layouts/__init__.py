"""Sources whose images are files of their own, labelled by folders, names, tables or lists."""
