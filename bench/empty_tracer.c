/*
 * Usage: empty_tracer PREFIX COMMAND [ARGS]
 * Runs the command with a BPF program that does nothing on each probe whose provider:name starts
 * with PREFIX, or on the function "fn:NAME", attached as rust_perf would attach it. That is the
 * floor of any kernel tracer.
 */
#include <bpf/bpf.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/messages.h"
#include "base/text.h"
#include "elf/binary.h"
#include "engine/kernel/foreign_patches.h"

static int attach_everywhere(const struct hooked_file *file, const char *prefix, link_list *links)
{
	const struct binary *binary = file->binary;
	bool uses_multi = kernel_has_uprobe_multi();
	bool moves_to_long_nops = kernel_nop_scheme() == NOPS_OF_10_CALL;
	VEC(struct uprobe) probes = {0};

	VEC_FOR (action, file->actions)
		VEC_ADD(probes)->file_offset = uprobe_offset(file, action);
	VEC_FOR (site, binary->list.sites) {
		char *name CLEANUP(free) = format_string("%s:%s", site->provider, site->name);

		if (text_after(name, prefix))
			*VEC_ADD(probes) = (struct uprobe){
				site->file_offset + (moves_to_long_nops && site->has_long_nop),
				.semaphore_file_offset = site->semaphore_file_offset};
	}

	struct uprobe_request request = {load_empty_program(uses_multi),
					 uses_multi,
					 binary->file->fd,
					 0,
					 0,
					 probes.items,
					 probes.count};
	int result = uprobe_attach(&request, links);

	VEC_FREE(probes);
	return result;
}

int main(int argc, char **argv)
{
	binary_list cache CLEANUP_IN_PLACE(binary_list_free) = {0};
	struct error err = {.cause = "usage: empty_tracer PREFIX COMMAND_WITH_PROBES [ARGS]"};
	struct span_request request = {0};
	struct span_set *spans CLEANUP(span_set_free) = span_set_new(&request);
	const char *function = argc > 2 ? text_after(argv[1], FUNCTION_PROVIDER ":") : NULL;
	const struct binary *binary =
		argc > 2 ? binary_cache_open(&cache, argv[2], function, &err) : NULL;
	link_list links = {0};
	int status = 0;

	if (!binary || !binary->file) {
		show_error(&err);
		return 1;
	}
	hook_table_follow_cache(&spans->hooks, &cache);
	if (function && function_request_add(&request.functions, function, &err) == 0)
		hook_named_functions(spans, *spans->hooks.files.items, true, NULL);
	if (attach_everywhere(*spans->hooks.files.items, argv[1], &links) != 0) {
		perror("empty_tracer: cannot attach");
		return 1;
	}
	if (fork() == 0) {
		execv(argv[2], argv + 2);
		_exit(127);
	}
	wait(&status);
	VEC_FREE(links);
	return status != 0;
}
