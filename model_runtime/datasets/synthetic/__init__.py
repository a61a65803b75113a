"""The synthetic image pair of the demo, the self-test and the tests."""
