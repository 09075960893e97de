"""The whole cycle on a small made-up class, in a course folder of its own."""
