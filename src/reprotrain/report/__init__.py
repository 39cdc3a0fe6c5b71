"""Claims, verdicts and the report that shows them."""
