"""Changes to the penalty that reduce to the convex problem: `mix`, `standardize="groups"`, MCP and SCAD."""
