/* The uprobes that one file needs for the spans of a run. */
#pragma once

#include "engine/kernel/programs.h"
#include "engine/kernel/uprobe.h"

/* All zeros is an empty one. */
struct file_probes {
	/* Their cookies have no flags. */
	VEC(struct uprobe) list;
	size_t groups_planned;
	/*
	 * A site whose semaphore lies in a page that is mapped twice, or NULL. The kernel raises a
	 * semaphore in the first writable mapping of its page. lld and mold map the page twice, and
	 * until the dynamic linker has made the first copy read-only, that is the wrong one. Our
	 * own probes avoid such pages.
	 */
	const struct site *shadowed;
};

struct probe_planner {
	struct programs *programs;
	const struct span_set *spans;
	const struct query *query;
	const struct target *target;
	enum nop_scheme nop_scheme;
};

/* Appends the probes of the groups that are new since the last call. */
int file_probes_update(struct file_probes *probes, const struct binary *binary,
		       const struct probe_planner *planner, struct error *err);

/* The id of a probe's span. */
const char *probe_span(const struct uprobe *probe, const struct probe_planner *planner);

/* Why a kernel must not, or will not, put a uprobe on the site; or NULL. */
const char *uprobe_obstacle(const struct site *site, enum nop_scheme scheme);
