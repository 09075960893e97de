"""The term's record: its facts, the rules that read them, and nbgrader's gradebook with the marks."""
