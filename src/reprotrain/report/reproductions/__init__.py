"""The record: the results that a project keeps in reports/reproductions/, and their page."""
