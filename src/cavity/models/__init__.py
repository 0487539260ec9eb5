"""Models, the ways to build them, and what a question assumes about one."""
