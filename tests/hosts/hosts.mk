.PHONY: test-hosts test-hosts-programs

test-hosts: test-hosts-programs ## trace real servers under load, which must not notice, for HOSTS_SECONDS (root)
	@tests/run $(BUILD) hosts

# The servers are unpacked, since installing them would start them.
test-hosts-programs:
	@scripts/install-packages build test hosts rust
	@scripts/unpack-packages $$(dpkg --print-architecture) $(BUILD)/hosts/root nginx redis-tools postgresql-15
	@$(MAKE) $(PARALLEL) all $(BUILD)/churner $(BUILD)/hosts/Server.class
	@cargo build --quiet --release --locked --target-dir $(BUILD)/cargo --manifest-path tests/real/echo/Cargo.toml

$(BUILD)/hosts/Server.class: tests/hosts/Server.java
	/usr/lib/jvm/default-java/bin/javac -d $(@D) $<

stress test-can-fail: test-hosts-programs
