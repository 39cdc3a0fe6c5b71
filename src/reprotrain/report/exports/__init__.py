"""Results in forms that leave the tool: tables for a paper."""
