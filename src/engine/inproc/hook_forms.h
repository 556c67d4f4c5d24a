/* What an action of the table asks of the builder of patches, and the hook that it becomes. */
#pragma once

#include "code/layout.h"
#include "plan/hook_specs.h"
#include "trace/recorder.h"

struct hook_forms {
	/* Without an action. */
	struct planned_action planned;
	/* May be NULL. */
	const struct recorder *recorder;
	/* Whether a group of the file has hooks in the process, or is about to. */
	bool (*is_placed)(const void *context, uint32_t group);
	const void *context;
};

/* Appends in the order of compare_requests, if the actions come by address. */
void request_hooks(const struct hook_forms *forms, const struct hook_action *action,
		   hook_requests *requests);
/* As `struct patch_order` has it. */
void write_hook(void *context, uint32_t number, enum hook_place place, struct patched_site *site);
