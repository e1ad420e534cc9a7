// BLOCK docs/tutorial.md 1
// BLOCK docs/tutorial.md 2
// BLOCK docs/tutorial.md 3
// BLOCK docs/tutorial.md 5
