.PHONY: test-matrix

test-matrix: ## build real programs in many ways, and judge each command by other tools (root; slow)
	@scripts/install-packages build test compilers matrix rust
	@$(MAKE) $(PARALLEL) all
	@tests/run $(BUILD) matrix
