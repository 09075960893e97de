"""What lesson 13 hands to the student: the way from Dynamo to core ATen and back, and a profiler."""
