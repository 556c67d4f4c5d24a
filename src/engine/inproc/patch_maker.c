#include "engine/inproc/patch_maker.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "engine/inproc/hook_forms.h"

static const char IS_TAKEN[] = "another tracer has changed its code";
/* As the obstacle of a group that is not asked for. */
static const char IS_LEFT_OUT[] = "";

struct made_file {
	struct binary *binary;
	struct patchable_code code;
	/* By group: why it has no place in any process. */
	VEC(const char *) obstacles;
	/* The last patches of all its hooks, or -1. */
	int whole_fd;
	uint32_t whole_version;
	bool whole_has_guards;
};

static void note_no_ops(struct made_file *made)
{
	VEC_FOR (site, made->binary->list.sites) {
		*int_map_place(&made->code.noted, site->address) = true;
		if (site->has_long_nop)
			*int_map_place(&made->code.noted, site->address + 1) = true;
		*int_map_place(&made->code.noted, site->address + site->patch_distance) = true;
	}
}

static struct made_file *made_file_of(struct patch_maker *maker, const struct hooked_file *file)
{
	VEC_FOR (made, maker->files)
		if ((*made)->binary == file->binary)
			return *made;

	struct made_file *made = *VEC_ADD(maker->files) = NEW(struct made_file);

	*made = (struct made_file){binary_attach(file->binary), .whole_fd = -1};
	patchable_code_begin(&made->code, file->binary->file);
	note_no_ops(made);
	return made;
}

static void made_file_free(struct made_file *made)
{
	patchable_code_free(&made->code);
	VEC_FREE(made->obstacles);
	close_at_scope_end(&made->whole_fd);
	binary_detach(made->binary);
	free(made);
}

void patch_maker_prune(struct patch_maker *maker)
{
	for (size_t i = maker->files.count; i-- > 0;) {
		if (maker->files.items[i]->binary->is_retired) {
			made_file_free(maker->files.items[i]);
			VEC_REMOVE(maker->files, i);
		}
	}
}

void patch_maker_free(struct patch_maker *maker)
{
	VEC_FOR (made, maker->files)
		made_file_free(*made);
	VEC_FREE(maker->files);
}

void patch_wish_free(struct patch_wish *wish)
{
	VEC_FREE(wish->scope);
	int_map_free(&wish->present);
	VEC_FREE(wish->taken);
}

#define FOR_EACH_ACTION_IN(action, file, part)                                               \
	for (const struct hook_action *action =                                              \
		     (file)->actions.items +                                                 \
		     VEC_LOWER_BOUND(other, (file)->actions, other->address < (part).start); \
	     action < (file)->actions.items + (file)->actions.count &&                       \
	     action->address < (part).end;                                                   \
	     action++)

static enum hook_presence presence_of(const struct patch_wish *wish,
				      const struct hook_action *action)
{
	const struct hook_group *group = &wish->file->groups.items[action->group];

	return group->version > wish->since
		       ? HOOK_IS_REPLACED
		       : int_map_get(&wish->present,
				     hook_key(action->address, group->action, group->id));
}

/* Each group gets an obstacle, unless it is to be placed. */
static void choose_groups(const struct made_file *made, const struct patch_wish *wish,
			  const code_parts *scope, const char **obstacles)
{
	const struct hooked_file *file = wish->file;

	for (size_t i = 0; i < file->groups.count; i++)
		obstacles[i] = IS_LEFT_OUT;
	VEC_FOR (part, *scope) {
		FOR_EACH_ACTION_IN (action, file, *part) {
			const struct hook_group *group = &file->groups.items[action->group];

			if (is_wanted(group) &&
			    (wish->takes_guards || group->kind != GROUP_GUARD) &&
			    presence_of(wish, action) == HOOK_IS_REPLACED)
				obstacles[action->group] = made->obstacles.items[action->group];
		}
	}
	VEC_FOR (address, wish->taken)
		FOR_EACH_ACTION_IN (action, file, ((struct code_part){*address, *address + 1}))
			obstacles[action->group] = obstacles[action->group] ?: IS_TAKEN;
}

struct callee_test {
	const struct made_file *made;
	const char **obstacles;
};

static bool is_placed(const void *context, uint32_t group)
{
	const struct callee_test *test = context;

	return !(test->obstacles[group] == IS_LEFT_OUT ? test->made->obstacles.items[group]
						       : test->obstacles[group]);
}

static int build(struct patch_maker *maker, struct made_file *made, const struct patch_wish *wish,
		 const code_parts *scope, const char **obstacles)
{
	struct hooked_file *file = wish->file;
	struct hook_forms forms = {{maker->spans, &maker->options->query, .file = file},
				   maker->options->recorder,
				   is_placed,
				   &(struct callee_test){made, obstacles}};
	struct code_map bare_map = {.file = file->binary->file};
	struct patch_order order = {&bare_map,
				    &made->code,
				    .obstacles = obstacles,
				    .scope = scope,
				    .write_hook = write_hook,
				    .context = &forms,
				    .version = maker->spans->hooks.version,
				    .first_id = file->first_id};
	bool needs_code = false;

	VEC_FOR (part, *scope)
		FOR_EACH_ACTION_IN (action, file, *part)
			if (!obstacles[action->group] && presence_of(wish, action) != HOOK_STAYS)
				request_hooks(&forms, action, &order.requests);
	VEC_FOR (request, order.requests)
		needs_code |= request->place != PLACE_OWN_NO_OP;
	made->code.branch_targets = needs_code ? file_branch_targets(file, false) : NULL;
	order.map = needs_code ? &file->map : &bare_map;

	int fd = order.requests.count > 0 ? build_patches(&order) : -1;

	VEC_FREE(order.requests);
	return fd;
}

/* A new string. */
static char *name_of_group(const struct span_set *spans, struct hooked_file *file,
			   const struct hook_group *group)
{
	return group->function && !is_inside_function(group)
		       ? instance_at(file, group->function)
		       : copy_string(spans->spans.items[group->id].id);
}

static void report_lost_span(const struct patch_maker *maker, const struct patch_wish *wish,
			     const struct hook_group *group, const char *obstacle,
			     bool is_partly_timed)
{
	char *name CLEANUP(free) = name_of_group(maker->spans, wish->file, group);
	struct gap_place place = {obstacle == IS_TAKEN ? wish->pid : 0, wish->file->binary->path,
				  maker->spans->spans.items[group->id].id};

	report_gap(maker->messages, place,
		   "%s%s is not timed in %s, as it cannot be patched: %s; %s",
		   !is_partly_timed	       ? ""
		   : is_inside_function(group) ? "some caller's use of "
					       : "one version of ",
		   name, place.path, obstacle,
		   obstacle == IS_TAKEN ? "end that one first, or give both the same spans"
					: "--engine kernel can time it, as root");
}

static void report_lost_calls(const struct patch_maker *maker, const struct patch_wish *wish,
			      const char **obstacles)
{
	struct hooked_file *file = wish->file;
	size_t count = 0;
	size_t lost_count = 0;
	size_t taken_count = 0;

	VEC_FOR (group, file->groups) {
		const char *obstacle = group->obstacle ?: obstacles[group - file->groups.items];

		if (span_of_group(group) != NO_SPAN || group->kind == GROUP_SYSTEM_CALL ||
		    !has_own_id(group) || obstacle == IS_LEFT_OUT)
			continue;

		char *name CLEANUP(free) = obstacle && maker->messages->is_verbose
						   ? instance_at(file, group->function)
						   : NULL;

		count++;
		lost_count += obstacle && obstacle != IS_TAKEN;
		taken_count += obstacle == IS_TAKEN;
		if (name)
			explain(maker->messages, "%s is not recorded: %s", name, obstacle);
	}
	if (taken_count)
		report_gap(
			maker->messages, (struct gap_place){wish->pid, file->binary->path, NULL},
			"%zu of the %zu functions of %s are not recorded, since another tracer has changed their code; end that one first, and -v says which",
			taken_count, count, file->binary->path);
	if (lost_count)
		report_gap(
			maker->messages, (struct gap_place){.path = file->binary->path},
			"%zu of the %zu functions of %s cannot be patched safely, and are not recorded; `rust_perf list --functions -v` says which, and why",
			lost_count, count, file->binary->path);
}

static void note_lost_system_call(const struct patch_maker *maker, struct patch_wish *wish,
				  const struct hook_group *group, const char *obstacle)
{
	struct gap_place place = {
		obstacle == IS_TAKEN ? wish->pid : 0, wish->file->binary->path,
		group->symbol == NO_SPAN ? NULL : maker->spans->spans.items[group->symbol].id};

	if (group->action == ACTION_WATCH_MEMORY)
		wish->lacks_watch = true;
	else
		report_gap(maker->messages, place,
			   "%s is not timed at %#" PRIx64 " in %s, which cannot be patched: %s",
			   place.span ?: "a system call", group->function, place.path, obstacle);
}

static void take_stock(const struct patch_maker *maker, struct patch_wish *wish,
		       const char **obstacles)
{
	const struct hooked_file *file = wish->file;
	bool *is_timed CLEANUP(free) = allocate(maker->spans->spans.count + 1, sizeof(bool));

	wish->span_count = wish->lost_count = 0;
	wish->guard_obstacle = NULL;
	for (size_t i = 0; i < file->groups.count; i++)
		if (!obstacles[i] && span_of_group(&file->groups.items[i]) != NO_SPAN)
			is_timed[file->groups.items[i].id] = true;
	VEC_FOR (group, file->groups) {
		const char *obstacle = obstacles[group - file->groups.items];

		if (group->kind == GROUP_GUARD && !group->is_optional && wish->takes_guards &&
		    (group->obstacle || obstacle != IS_LEFT_OUT))
			wish->guard_obstacle = wish->guard_obstacle ?: group->obstacle ?: obstacle;
		if (group->kind == GROUP_SYSTEM_CALL &&
		    (group->obstacle || (obstacle && obstacle != IS_LEFT_OUT)))
			note_lost_system_call(maker, wish, group, group->obstacle ?: obstacle);
		if (obstacle == IS_LEFT_OUT)
			continue;
		wish->span_count += has_own_id(group);
		wish->lost_count += has_own_id(group) && obstacle;
		if (obstacle && group->kind == GROUP_ALLOCATOR && !group->is_optional &&
		    maker->messages)
			report_hidden_allocator(maker->spans->request->functions.allocators,
						maker->messages, file->binary->path, obstacle);
		if (!obstacle || span_of_group(group) == NO_SPAN)
			continue;
		fail_with(&wish->loss,
			  group->function
				  ? "time its caller, or put a scope in it"
				  : "make the probes with probe.h or the rust-perf-probe crate",
			  "%s cannot be patched: %s", maker->spans->spans.items[group->id].id,
			  obstacle);
		if (maker->messages)
			report_lost_span(maker, wish, group, obstacle, is_timed[group->id]);
	}
	if (file->first_id && !wish->since && maker->messages)
		report_lost_calls(maker, wish, obstacles);
}

int make_patches(struct patch_maker *maker, struct patch_wish *wish)
{
	struct hooked_file *file = wish->file;

	if (file->groups.count == 0)
		return -1;
	/* So that the loops over them have an array. */
	(void)VEC_RESERVE(file->actions, 1);

	struct made_file *made = made_file_of(maker, file);
	const char **obstacles CLEANUP(free) = allocate(file->groups.count, sizeof(*obstacles));
	code_parts all = {&(struct code_part){0, UINT64_MAX}, 1, 1};
	const code_parts *scope = wish->since ? &wish->scope : &all;
	bool has_guards = wish->takes_guards && file->has_guards;
	bool is_whole = !wish->since && wish->taken.count == 0;
	bool is_made = is_whole && made->whole_version == file->version &&
		       made->whole_has_guards == has_guards;

	(void)VEC_REACH(made->obstacles, file->groups.count - 1);
	choose_groups(made, wish, scope, obstacles);

	int fd = is_made ? fcntl(made->whole_fd, F_DUPFD_CLOEXEC, 0)
			 : build(maker, made, wish, scope, obstacles);

	for (size_t i = 0; i < file->groups.count; i++)
		if (obstacles[i] != IS_LEFT_OUT && obstacles[i] != IS_TAKEN)
			made->obstacles.items[i] = obstacles[i];
	if (is_whole && !is_made) {
		close_at_scope_end(&made->whole_fd);
		made->whole_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
		made->whole_version = file->version;
		made->whole_has_guards = has_guards;
	}
	take_stock(maker, wish, obstacles);
	if (fd < 0 && wish->span_count > wish->lost_count)
		report_gap(maker->messages, (struct gap_place){.path = file->binary->path},
			   "%s is not timed: there is no memory or descriptor for its patches",
			   file->binary->path);
	return fd;
}

const char *patch_obstacle(const struct patch_maker *maker, const struct hooked_file *file,
			   uint32_t group)
{
	VEC_FOR (made, maker->files)
		if ((*made)->binary == file->binary && group < (*made)->obstacles.count)
			return (*made)->obstacles.items[group];
	return NULL;
}
