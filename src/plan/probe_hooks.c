#include "plan/probe_hooks.h"

static bool has_checked_site(const struct binary *binary, const struct span *span)
{
	VEC_FOR (probe, span->probes) {
		size_t count;
		const struct site *sites =
			site_list_find(&binary->list, probe->provider, probe->name, &count);

		for (size_t i = 0; i < count; i++)
			if (checked_code_overlaps(&binary->checked, sites[i].address,
						  sites[i].address + 1))
				return true;
	}
	return false;
}

/* `*group` is made at the first site. */
static void hook_probe(struct hooked_file *file, uint32_t span, const struct span_probe *probe,
		       uint32_t *group)
{
	const struct site_list *list = &file->binary->list;
	size_t count;
	const struct site *sites = site_list_find(list, probe->provider, probe->name, &count);

	for (size_t i = 0; i < count; i++) {
		if ((probe->role == ROLE_POLL || probe->role == ROLE_POLLED) &&
		    *sites[i].hidden != HIDDEN_POLLED_KEY)
			continue;
		if (*group == NO_GROUP)
			*group = add_group(file, (struct hook_group){.id = span,
								     .kind = GROUP_PROBES,
								     .action = ACTION_PROBE});
		add_action(file,
			   (struct hook_action){sites[i].address + sites[i].patch_distance, *group,
						(uint32_t)(sites + i - list->sites.items),
						.role = (uint8_t)probe->role});
	}
}

static void hook_span(struct hooked_file *file, const struct span_set *spans, uint32_t index,
		      struct messages *messages)
{
	const struct binary *binary = file->binary;
	const struct span *span = &spans->spans.items[index];
	struct gap_place place = {.path = binary->path, .span = span->id};
	uint32_t group = NO_GROUP;

	if (binary->checked.ranges.count > 0 && has_checked_site(binary, span)) {
		report_gap(messages, place, "%s is not timed in %s: " CHECKED_CODE_OBSTACLE,
			   span->id, binary->path);
		return;
	}
	VEC_FOR (probe, span->probes) {
		if (probe->role == ROLE_LABEL && !spans->request->wants_late_labels)
			continue;
		if (site_list_has_misplaced(&binary->list, probe->provider, probe->name))
			report_gap(
				messages, place,
				"a site of %s:%s in %s is not timed: its note points at no no-op, so the code was changed after linking; use the file as it was linked",
				probe->provider, probe->name, place.path);
		hook_probe(file, index, probe, &group);
	}
	if (group == NO_GROUP)
		return;
	file->groups.items[group].is_removed = span->is_shed;
	if (!binary->is_native)
		report_gap(messages, place, "%s is not timed in %s, %s", span->id, place.path,
			   file->groups.items[group].obstacle =
				   "which is built for another machine");
}

void hook_probes(struct hooked_file *file, const struct span_set *spans, size_t first,
		 struct messages *messages)
{
	for (size_t index = first; index < spans->spans.count; index++)
		hook_span(file, spans, (uint32_t)index, messages);
}
