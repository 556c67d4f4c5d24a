#include "plan/hook_specs.h"

#include <string.h>

#include "code/operand.h"
#include "plan/span_code.h"

/* One action's arguments, while its spec is made. */
struct arguments {
	struct planned_action planned;
	/* For a function, one that is made up. */
	const struct site *site;
	string_list operands;
	struct messages *messages;
};

static bool find_symbol(const void *file, const char *name, uint64_t *address)
{
	return elf_unique_symbol(file, name, address);
}

static size_t visible_count(const struct arguments *arguments)
{
	size_t hidden = strlen(arguments->site->hidden);

	return arguments->operands.count > hidden ? arguments->operands.count - hidden : 0;
}

static struct arg_spec parse_operand(const struct arguments *arguments, size_t index)
{
	const struct site *site = arguments->site;
	const struct elf_file *file = arguments->planned.file->binary->file;
	struct operand_context context = {file->header.e_machine, site->address, find_symbol, file};
	struct arg_spec arg = operand_parse(arguments->operands.items[index], &context);

	arg.is_float |= index < 16 && (site->float_arguments >> index & 1);
	if (arg.kind == ARG_UNREADABLE && arguments->messages)
		warn_user(arguments->messages, "arg%zu of %s:%s is unreadable in the form %s",
			  index, site->provider, site->name, arguments->operands.items[index]);
	else if (arg.is_cut && arguments->messages)
		warn_user(arguments->messages,
			  "arg%zu of %s:%s has 16 bytes, and only the low 8 are read", index,
			  site->provider, site->name);
	return arg;
}

static struct arg_spec visible_argument(const struct arguments *arguments, unsigned index)
{
	if (index < visible_count(arguments))
		return parse_operand(arguments, index);
	/* The result of a tail call is read where its callee returns. */
	if (arguments->messages &&
	    (arguments->planned.action->is_entry || arguments->planned.action->exit <= EXIT_RETURN))
		warn_user(arguments->messages, "arg%u of %s:%s is unreadable: there are only %zu",
			  index, arguments->site->provider, arguments->site->name,
			  visible_count(arguments));
	return (struct arg_spec){.kind = ARG_UNREADABLE};
}

static bool hidden_argument(const struct arguments *arguments, char role, struct arg_spec *arg)
{
	const char *found = strchr(arguments->site->hidden, role);
	size_t index = found ? visible_count(arguments) + (size_t)(found - arguments->site->hidden)
			     : SIZE_MAX;

	if (index >= arguments->operands.count)
		return false;
	*arg = parse_operand(arguments, index);
	return true;
}

static struct value_spec declared_label(const struct arguments *arguments)
{
	struct value_spec spec = {.is_declared = true};

	if (hidden_argument(arguments, HIDDEN_LABEL, &spec.arg))
		spec.form = VALUE_C_STRING;
	else if (hidden_argument(arguments, HIDDEN_SIZED_LABEL, &spec.arg) &&
		 hidden_argument(arguments, HIDDEN_LENGTH, &spec.length))
		spec.form = VALUE_SIZED_STRING;
	return spec;
}

static struct value_spec symbol_value(uint32_t number)
{
	return (struct value_spec){
		.form = VALUE_SYMBOL,
		.arg = {.offset = number, .kind = ARG_CONSTANT, .size_bytes = 8}};
}

static struct value_spec place_value(const struct arguments *arguments)
{
	struct value_spec module = {.form = VALUE_SIZED_STRING, .is_declared = true};
	uint32_t number =
		(uint32_t)int_map_get(&arguments->planned.file->places, (uintptr_t)arguments->site);

	if (hidden_argument(arguments, HIDDEN_MODULE, &module.arg) &&
	    hidden_argument(arguments, HIDDEN_MODULE_LENGTH, &module.length))
		return module;
	return number ? symbol_value(number - 1) : (struct value_spec){0};
}

static unsigned arguments_needed(const struct source *source)
{
	if (source->kind == SOURCE_SIZED_STRING && source->length_argument > source->argument)
		return source->length_argument + 1;
	return source->kind >= SOURCE_NUMBER && source->kind <= SOURCE_SIZED_STRING
		       ? source->argument + 1
		       : 0;
}

static struct value_spec plan_value(const struct arguments *arguments, const struct source *source)
{
	static const enum value_form forms[] = {
		[SOURCE_NUMBER] = VALUE_NUMBER,
		[SOURCE_C_STRING] = VALUE_C_STRING,
		[SOURCE_SIZED_STRING] = VALUE_SIZED_STRING,
		[SOURCE_PID] = VALUE_PID,
		[SOURCE_TID] = VALUE_TID,
		[SOURCE_COMM] = VALUE_COMM,
		[SOURCE_SYMBOL] = VALUE_NONE,
		[SOURCE_SITE] = VALUE_NONE,
	};
	const struct hook_action *action = arguments->planned.action;
	struct value_spec spec = {.form = forms[source->kind]};

	if (source->kind == SOURCE_LABEL)
		return declared_label(arguments);
	if (source->kind == SOURCE_SYMBOL && action->is_entry)
		return symbol_value(arguments->planned.file->groups.items[action->group].symbol);
	if (source->kind == SOURCE_SITE)
		return place_value(arguments);
	if (arguments_needed(source))
		spec.arg = visible_argument(arguments, source->argument);
	if (source->kind == SOURCE_SIZED_STRING)
		spec.length = visible_argument(arguments, source->length_argument);
	return spec;
}

static bool role_gives_label(enum site_role role, const struct query *query)
{
	if (role == ROLE_LABEL)
		return query->by.kind == SOURCE_LABEL;
	return role == ROLE_INSTANT || (role == ROLE_END) == query->labels_at_end;
}

static void plan_kept_arguments(const struct arguments *arguments, struct site_spec *spec)
{
	spec->own_label = declared_label(arguments);
	for (size_t i = 0; i < visible_count(arguments) && i < MAX_ARGUMENTS; i++) {
		spec->arguments[i] = parse_operand(arguments, i);
		if (spec->arguments[i].kind == ARG_UNREADABLE)
			spec->arguments[i].size_bytes = sizeof(uint64_t);
	}
}

/* Gives the sort of a guard's site, and fills in what it has beside its key. */
static enum span_sort plan_detail(const struct arguments *arguments, struct arg_spec *detail)
{
	const char *hidden = arguments->site->hidden;

	if (!hidden_argument(arguments, HIDDEN_NAME_HASH, detail))
		hidden_argument(arguments, HIDDEN_IS_CANCELLED, detail);
	/* A report of the layer is a future's end, which closes nothing on its thread. */
	if (is_of_layer(arguments->site))
		return text_after(arguments->site->name, LAYER_SPAN "__") ? SORT_NAMED
									  : SORT_FUTURE;
	return strchr(hidden, HIDDEN_MARK_OF_FUTURE) || strchr(hidden, HIDDEN_IS_CANCELLED) ||
			       strchr(hidden, HIDDEN_POLLED_KEY)
		       ? SORT_FUTURE
		       : SORT_PLAIN;
}

static bool is_role_of_poll(enum site_role role)
{
	return role == ROLE_POLL || role == ROLE_POLLED;
}

static struct site_spec plan_site(const struct arguments *arguments, const struct span *span,
				  enum site_role role, const struct query *query)
{
	struct site_spec spec = {.role = role,
				 .awaits_label =
					 is_of_layer(arguments->site) && query_tests_label(query),
				 .may_be_relabelled = is_of_layer(arguments->site) &&
						      query->by.kind == SOURCE_LABEL};

	if (is_role_of_poll(role)) {
		hidden_argument(arguments, HIDDEN_POLLED_KEY, &spec.key);
		spec.pairing = PAIR_BY_GUARD;
		spec.sort = plan_detail(arguments, &spec.detail);
		spec.keeps_registers = query->settings.tracks_calls & TRACKS_DETAILS;
		return spec;
	}
	if (span->is_function) {
		spec.pairing = PAIR_BY_STACK;
	} else if (role != ROLE_INSTANT && !span->pairs_any_probes &&
		   hidden_argument(arguments, HIDDEN_KEY, &spec.key)) {
		/* A guard's key is known only to that guard's own end. */
		spec.pairing = PAIR_BY_GUARD;
		spec.sort = plan_detail(arguments, &spec.detail);
		spec.is_held = span->is_held;
	} else if (role != ROLE_INSTANT && query->key.kind != SOURCE_NONE) {
		spec.pairing = PAIR_BY_KEY;
		spec.key = visible_argument(arguments, query->key.argument);
	} else {
		spec.is_scoped = span_is_scoped(span);
	}
	if ((role == ROLE_START || role == ROLE_LABEL) &&
	    (query->settings.tracks_calls & TRACKS_DETAILS))
		plan_kept_arguments(arguments, &spec);
	spec.keeps_registers =
		role != ROLE_INSTANT && (query->settings.tracks_calls & TRACKS_DETAILS);
	if (role_gives_label(role, query))
		spec.label = plan_value(arguments, &query->by);
	for (uint32_t i = 0; role != ROLE_END && i < query->settings.condition_count; i++) {
		spec.tested[i] = plan_value(arguments, &query->tested[i]);
		if (!spec.tested[i].arg.is_float)
			continue;
		spec.tested[i].arg.kind = ARG_UNREADABLE;
		if (arguments->messages)
			warn_user(arguments->messages,
				  "arg%u of %s:%s is a float, which --where cannot compare",
				  query->tested[i].argument, arguments->site->provider,
				  arguments->site->name);
	}
	return spec;
}

const struct site *action_site(const struct hooked_file *file, const struct hook_action *action)
{
	return file->groups.items[action->group].kind == GROUP_PROBES
		       ? &file->binary->list.sites.items[action->detail]
		       : NULL;
}

enum site_role action_role(const struct hooked_file *file, const struct hook_action *action)
{
	if (action_site(file, action))
		return action->role;
	return action->is_entry ? ROLE_START : ROLE_END;
}

struct function_step action_step(const struct hooked_file *file, const struct hook_action *action)
{
	struct function_step step = action->exit == EXIT_COMPUTED
					    ? file->jumps.items[action->detail]
					    : (struct function_step){0};
	const struct section *home = action->exit == EXIT_COMPUTED && file->is_all_timed
					     ? section_at(&file->map.sections, action->address)
					     : NULL;

	if (home) {
		step.hooked_distance = (int32_t)(home->start - action->address);
		step.hooked_bytes = (uint32_t)(home->end - home->start);
	}
	step.is_entry = action->is_entry;
	step.is_tail_callee = file->groups.items[action->group].is_tail_callee;
	step.exit = action->exit;
	step.condition = action->condition;
	return step;
}

/* A function has the registers of the calling convention as its arguments. */
static struct site site_of_function(struct planned_action planned)
{
	const struct hook_action *action = planned.action;
	uint32_t span = planned.file->groups.items[action->group].id;
	bool is_x86 = planned.file->binary->file->header.e_machine == EM_X86_64;
	struct site site = {FUNCTION_PROVIDER, "", "", .address = action->address};

	if (span != NO_SPAN)
		site.name = strchr(planned.spans->spans.items[span].id, ':') + 1;
	if (action->is_entry)
		site.arguments = is_x86 ? "-8@%rdi -8@%rsi -8@%rdx -8@%rcx -8@%r8 -8@%r9"
					: "-8@x0 -8@x1 -8@x2 -8@x3 -8@x4 -8@x5 -8@x6 -8@x7";
	else if (action->exit == EXIT_RETURN || action->exit == EXIT_IN_CALLER)
		site.arguments = is_x86 ? "-8@%rax -8@%rdx" : "-8@x0 -8@x1";
	return site;
}

bool action_reads_values(struct planned_action planned)
{
	const struct query *query = planned.query;
	enum action action = planned.file->groups.items[planned.action->group].action;
	enum site_role role = action_role(planned.file, planned.action);

	if (action != ACTION_TIME)
		return action == ACTION_PROBE || action == ACTION_COUNT_ALLOCATION;
	return (query->by.kind != SOURCE_NONE && query->by.kind != SOURCE_LABEL &&
		role_gives_label(role, query)) ||
	       (role == ROLE_START && (query->settings.condition_count ||
				       (query->settings.tracks_calls & TRACKS_DETAILS)));
}

struct site_spec action_spec(struct planned_action planned, struct messages *messages)
{
	static const struct span any_function = {.is_function = true};
	const struct hooked_file *file = planned.file;
	const struct hook_group *group = &file->groups.items[planned.action->group];
	const struct site *probe = action_site(file, planned.action);
	struct site_spec spec = {.pairing = PAIR_BY_STACK};

	if (group->action == ACTION_COUNT_ALLOCATION) {
		spec.allocator = file->allocators.items[planned.action->detail].entry;
	} else if (group->action <= ACTION_TIME) {
		struct site made_up = probe ? *probe : site_of_function(planned);
		struct arguments arguments = {planned, probe ?: &made_up,
					      .messages = has_own_id(group) ? messages : NULL};

		if (action_reads_values(planned))
			operands_split(arguments.site->arguments, &arguments.operands);
		spec = plan_site(&arguments,
				 probe ? &planned.spans->spans.items[group->id] : &any_function,
				 action_role(file, planned.action), planned.query);
		string_list_free(&arguments.operands);
	}
	spec.span = span_of_group(group);
	spec.step = action_step(file, planned.action);
	return spec;
}

static size_t argument_count(const struct site *site)
{
	struct arguments arguments = {.site = site};

	operands_split(site->arguments, &arguments.operands);

	size_t count = visible_count(&arguments);

	string_list_free(&arguments.operands);
	return count;
}

static int fail_no_argument(const char *option, unsigned needed, const struct site *site,
			    struct error *err)
{
	return fail_with(err, "arg0 is the first; `rust_perf list -vv` shows what each probe has",
			 "cannot use %s: %s:%s has no arg%u", option, site->provider, site->name,
			 needed - 1);
}

#define FOR_EACH_TIMING_ACTION(planned)                                        \
	VEC_FOR (file, (planned).spans->hooks.files)                           \
		VEC_FOR (action, (*file)->actions)                             \
			if ((planned).file = *file, (planned).action = action, \
			    span_of_group(&(*file)->groups.items[action->group]) != NO_SPAN)

/* Some of many spans may lack the argument. It is a mistake only if all of them do. */
static int check_source(struct planned_action planned, const char *option,
			const struct source *source, bool is_at_end, struct error *err)
{
	struct site site = {0};

	FOR_EACH_TIMING_ACTION (planned) {
		enum site_role role = action_role(*file, action);

		if (is_role_of_poll(role) ||
		    (role != ROLE_INSTANT && (role == ROLE_END) != is_at_end))
			continue;
		site = action_site(*file, action) ? *action_site(*file, action)
						  : site_of_function(planned);
		/* A function's result may come from its callee, or be read in its caller. */
		if (source->kind == SOURCE_LABEL
			    ? strchr(site.hidden, HIDDEN_LABEL) ||
				      strchr(site.hidden, HIDDEN_SIZED_LABEL)
			    : (role == ROLE_END && action->exit > EXIT_RETURN
				       ? 2
				       : argument_count(&site)) >= arguments_needed(source))
			return 0;
	}
	if (site.name && source->kind == SOURCE_LABEL)
		return fail_with(
			err,
			"give it one with PROBE_SCOPE_LABEL or span!(..., label = text), or use str:arg0",
			"cannot use %s: %s:%s has no label", option, site.provider, site.name);
	return site.name ? fail_no_argument(option, arguments_needed(source), &site, err) : 0;
}

static int check_key(struct planned_action planned, struct error *err)
{
	unsigned needed = arguments_needed(&planned.query->key);
	bool has_guards = false;
	bool has_keys = false;

	FOR_EACH_TIMING_ACTION (planned) {
		const struct site *site = action_site(*file, action);
		enum pairing pairing = site ? action_spec(planned, NULL).pairing : PAIR_BY_STACK;

		if (site && pairing == PAIR_BY_KEY && argument_count(site) < needed)
			return fail_no_argument("--key", needed, site, err);
		has_keys |= pairing == PAIR_BY_KEY;
		has_guards |= pairing == PAIR_BY_GUARD;
	}
	return has_guards && !has_keys
		       ? fail_usage_with(
				 err, "leave it out",
				 "--key does not apply to these spans, which pair by themselves")
		       : 0;
}

int check_query(const struct span_set *spans, const struct query *query, struct error *err)
{
	struct planned_action planned = {spans, .query = query};

	if (query->key.kind != SOURCE_NONE && check_key(planned, err) != 0)
		return -1;
	for (uint32_t i = 0; i < query->settings.condition_count; i++)
		if (check_source(planned, "--where", &query->tested[i], false, err) != 0)
			return -1;
	return query->labels_are_optional || query->by.kind == SOURCE_NONE
		       ? 0
		       : check_source(planned, "--by", &query->by, query->labels_at_end, err);
}
