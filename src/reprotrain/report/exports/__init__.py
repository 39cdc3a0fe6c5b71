"""Results in forms that leave the tool: tables for a paper, and the model card of an export."""
