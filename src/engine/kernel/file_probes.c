#include "engine/kernel/file_probes.h"

#include "plan/site_plan.h"

enum { SHORT_CALL_BYTES = 5, LONG_NOP_BYTES = 10, PAGE_BYTES = 4096 };

/* The kernel refuses a long no-op that does, and tells only its own log. */
static bool crosses_a_page(uint64_t file_offset, uint64_t size_bytes)
{
	return file_offset % PAGE_BYTES + size_bytes > PAGE_BYTES;
}

static bool has_usable_long_nop(const struct site *site)
{
	return site->has_long_nop && !crosses_a_page(site->file_offset + 1, LONG_NOP_BYTES);
}

const char *uprobe_obstacle(const struct site *site, enum nop_scheme scheme)
{
	if (site->is_unprobeable)
		return "the kernel cannot probe its first instruction, or one of its exits";
	if (scheme == NOPS_OF_5_CALL && site->nop_bytes == SHORT_CALL_BYTES)
		return "this kernel would turn its 5-byte no-op into a call, which overwrites the red zone; use another kernel, or probes with a 1-byte no-op";
	if (site->nop_bytes > LONG_NOP_BYTES ||
	    (site->nop_bytes == LONG_NOP_BYTES && scheme != NOPS_OF_10_CALL))
		return "this kernel refuses the prefix of its long no-op; launch the program, or use probes with a 1-byte no-op";
	if (scheme == NOPS_OF_10_CALL && site->nop_bytes == LONG_NOP_BYTES &&
	    crosses_a_page(site->file_offset, LONG_NOP_BYTES))
		return "the kernel refuses a 10-byte no-op that crosses a page; a new build will move it";
	return NULL;
}

/* Operands that are relative to the instruction must follow a probe that was moved by a byte. */
static void move_argument(struct arg_spec *arg)
{
	if (arg->kind == ARG_MEMORY && arg->base == X86_RIP)
		arg->offset--;
}

static void move_with_probe(struct site_spec *spec)
{
	move_argument(&spec->key);
	for (int i = -1; i < MAX_CONDITIONS; i++) {
		struct value_spec *value = i < 0 ? &spec->label : &spec->tested[i];

		move_argument(&value->arg);
		move_argument(&value->length);
	}
	for (int i = 0; i < MAX_ARGUMENTS; i++)
		move_argument(&spec->arguments[i]);
}

static bool has_shadowed_semaphore(const struct binary *binary, const struct site *site)
{
	return site->semaphore_address &&
	       elf_page_is_in_relro(binary->file, site->semaphore_file_offset);
}

int file_probes_update(struct file_probes *probes, const struct binary *binary,
		       const struct probe_planner *planner, struct error *err)
{
	site_plan plan CLEANUP_IN_PLACE(site_plan_free) = {0};

	site_plan_add(&plan, binary,
		      (struct span_choice){planner->spans, probes->spans_planned, KERNEL_ENGINE},
		      planner->query, planner->messages);
	probes->spans_planned = planner->spans->spans.count;
	VEC_FOR (planned, plan.sites) {
		struct site_spec spec = planned_spec(planned);
		const char *obstacle = uprobe_obstacle(planned->site, planner->nop_scheme);
		bool is_moved = planner->nop_scheme == NOPS_OF_10_CALL &&
				has_usable_long_nop(planned->site);

		/* A future's start and end then pair as a guard's. */
		if (!obstacle && !programs_have_futures(planner->programs) &&
		    (spec.sort == SORT_NAMED || spec.role == ROLE_POLL || spec.role == ROLE_POLLED))
			obstacle =
				"polls are counted only if a Rust file with probes is known at the start; name it with --lib";
		if (obstacle) {
			const char *span = planner->spans->spans.items[spec.span].id;

			report_gap(planner->messages,
				   (struct gap_place){.path = binary->path, .span = span},
				   "a site of %s in %s is not timed: %s", span, binary->path,
				   obstacle);
			continue;
		}
		if (has_shadowed_semaphore(binary, planned->site))
			probes->shadowed = planned->site;
		if (is_moved)
			move_with_probe(&spec);

		int index = programs_add_site_spec(planner->programs, &spec);

		if (index < 0)
			return fail_with(err, "ask for fewer spans",
					 "cannot attach to %s: more than %d kinds of probe site",
					 binary->path, MAX_SITE_SPECS);
		*VEC_ADD(probes->list) = (struct uprobe){
			.file_offset = planned->site->file_offset + is_moved,
			.semaphore_file_offset = planned->site->semaphore_file_offset,
			.cookie = (uint64_t)index,
			.span = spec.span,
		};
	}
	return 0;
}

const char *probe_span(const struct uprobe *probe, const struct probe_planner *planner)
{
	return probe->span == NO_SPAN ? "the callee of a tail call"
				      : planner->spans->spans.items[probe->span].id;
}
