"""A predicted number, and a true one."""
