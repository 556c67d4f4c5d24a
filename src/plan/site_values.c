#include "plan/site_values.h"

#include <dwarf.h>
#include <string.h>

#include "base/system_names.h"
#include "core/machine.h"
#include "plan/value_scopes.h"

enum { MOST_NAMED_ERRORS = 256 };

/* What the actions of one file share while they are planned. */
struct file_planning {
	direct_calls calls;
	/* For --values: the traced functions that have types, and those that have none. */
	size_t typed_count;
	size_t untyped_count;
	/* The first span that has none, plus one; and whether there are others. */
	uint32_t untyped_span;
	bool has_more_untyped_spans;
};

/* The values of one action, while they are compiled. */
struct planning {
	struct span_set *spans;
	const struct query *query;
	struct messages *messages;
	struct action_scope opened;
	/* These three are NULL for a system call. */
	const struct hooked_file *file;
	struct file_planning *shared;
	const struct hook_action *action;
	uint32_t span;
	bool is_at_end;
	/* The label of its start is read at its end. */
	bool labels_late;
	struct site_values values;
	size_t recorded_count;
};

static const struct hook_group *planned_group(const struct planning *planning)
{
	return planning->file ? &planning->file->groups.items[planning->action->group] : NULL;
}

static struct compiled_value failing_value(void)
{
	return compile_operand(&(struct arg_spec){.kind = ARG_UNREADABLE});
}

static struct compiled_value symbol_value(uint32_t number)
{
	return (struct compiled_value){VALUE_NUMBER, LABEL_SYMBOL,
				       .steps = steps_of_constant(number)};
}

/* Takes the value. False if the site has no room for it. */
static bool store(struct planning *planning, enum value_use use, struct compiled_value value)
{
	struct site_values *values = &planning->values;
	uint16_t notation;

	if (!notation_table_add(&planning->spans->notations, &value.notation, &notation) ||
	    values->step_count + value.steps.count > MAX_SITE_STEPS)
		return false;
	values->specs[use] = (struct value_spec){
		value.form,	   value.number_kind, (uint8_t)values->step_count,
		value.steps.count, notation,	      planning->is_at_end,
		value.is_declared, value.takes_word,  value.takes_length,
		value.takes_bucket};
	values->follows_pointers |= value.form >= VALUE_C_STRING && !value.is_declared;
	for (const struct value_step *step = value.steps.items;
	     step < value.steps.items + value.steps.count; step++) {
		values->steps[values->step_count++] = *step;
		values->follows_pointers |= step->kind == STEP_LOAD && !step->is_mapped;
	}
	return true;
}

static const char *need_of_agent(const struct compiled_value *value)
{
	for (const struct value_step *step = value->steps.items;
	     step < value->steps.items + value->steps.count; step++)
		if (step->kind == STEP_REGISTER && is_register_of_agent(step->detail))
			return step->detail == ADDRESS_OF_ERRNO ? "lies in libc's own data"
								: "lies in a vector register";
	return value->form == VALUE_FILE ? "takes a system call" : NULL;
}

static bool is_whole_register(const struct arg_spec *arg)
{
	return arg->kind == ARG_REGISTER && arg->size_bytes == sizeof(uint64_t) &&
	       arg->shift == 0 && arg->base <= LAST_SAVED_REGISTER;
}

/* From the hidden arguments of those roles. It has no form if there are none. */
static struct compiled_value declared_text(struct planning *planning, char text_role,
					   char length_role, bool is_label)
{
	const struct site_arguments *arguments = &planning->opened.arguments;
	struct site_values *values = &planning->values;
	struct arg_spec text;
	struct arg_spec length;

	if (!hidden_argument(arguments, text_role, &text) ||
	    (length_role && !hidden_argument(arguments, length_role, &length)))
		return (struct compiled_value){0};
	if (!length_role)
		length = text;

	struct steps steps[] = {steps_of_operand(&text), steps_of_operand(&length)};

	if (is_label && is_whole_register(&text) && is_whole_register(&length)) {
		values->has_label_in_registers = true;
		values->label_registers[0] = text.base;
		values->label_registers[1] = length.base;
	}
	return (struct compiled_value){
		length_role ? VALUE_SIZED_STRING : VALUE_C_STRING, LABEL_TEXT, .is_declared = true,
		.steps = length_role ? steps_of_pair(steps, steps + 1) : *steps};
}

static struct compiled_value declared_label(struct planning *planning, bool is_label)
{
	struct compiled_value value = declared_text(planning, HIDDEN_LABEL, 0, is_label);

	return value.form ? value
			  : declared_text(planning, HIDDEN_SIZED_LABEL, HIDDEN_LENGTH, is_label);
}

static struct compiled_value place_value(struct planning *planning)
{
	struct compiled_value module =
		declared_text(planning, HIDDEN_MODULE, HIDDEN_MODULE_LENGTH, true);
	uint64_t number =
		planning->file
			? int_map_get(&planning->file->places,
				      (uintptr_t)action_site(planning->file, planning->action))
			: 0;

	return module.form || !number ? module : symbol_value((uint32_t)number - 1);
}

static enum value_fault compile_source(struct planning *planning, const struct source *source,
				       struct compiled_value *value, struct error *err)
{
	static const enum value_form contexts[] = {
		[SOURCE_PID] = VALUE_PID, [SOURCE_TID] = VALUE_TID, [SOURCE_COMM] = VALUE_COMM};
	const struct expression *expression = &source->expression;
	const struct hook_group *group = planned_group(planning);

	*value = (struct compiled_value){0};
	switch (source->kind) {
	case SOURCE_EXPRESSION:
		for (size_t i = 0; i < expression->count; i++)
			if (expression->terms[i].kind == TERM_ARGUMENT)
				warn_of_argument(&planning->opened.arguments,
						 (size_t)expression->terms[i].number,
						 planning->messages);
		return compile_value(&planning->opened.scope, expression, value, err);
	case SOURCE_LABEL:
		*value = declared_label(planning, source == &planning->query->by);
		fail_with(
			err,
			"give it one with PROBE_SCOPE_LABEL or span!(..., label = text), or use str:arg0",
			"%s has no label", planning->opened.title);
		return value->form ? NO_FAULT : FAULT_IS_LACKING;
	case SOURCE_SITE:
		*value = place_value(planning);
		return NO_FAULT;
	case SOURCE_SYMBOL:
		if (group && (group->kind == GROUP_FUNCTION || group->kind == GROUP_COPY))
			*value = symbol_value(group->symbol);
		return NO_FAULT;
	default:
		value->form = contexts[source->kind];
		value->number_kind = source->kind == SOURCE_COMM ? LABEL_TEXT : LABEL_UNSIGNED;
		return NO_FAULT;
	}
}

static enum value_fault compile_test(struct planning *planning, size_t index,
				     const struct compiled_value *value, struct error *err)
{
	const struct condition *condition = &planning->query->settings.conditions[index];
	struct site_test *test = &planning->values.tests[index];
	char *expected CLEANUP(free) =
		value->form == VALUE_WIDE
			? copy_string("a value of at most 64 bits; i64() gives the low ones")
			: notation_read_wanted(&value->notation, value->number_kind,
					       condition->wanted.text,
					       planning->query->tested[index].is_quoted, test);

	if (!expected && test->wanted_kind >= LABEL_ABSENT && !is_test_of_equality(condition))
		expected = copy_string("== or != for a text, None or NULL");
	if (!expected)
		return NO_FAULT;
	fail(err, "in %s, it cannot be compared with %s", planning->opened.title,
	     condition->wanted.text);
	remedy(err, "expected %s", expected);
	return FAULT_IS_MISFIT;
}

static void note_fault(struct value_findings *findings, uint32_t span, enum value_fault fault,
		       const struct error *err)
{
	if (TAKE_LEAVING(findings->last_span, span + 1) != span + 1)
		findings->fault_count++;
	if (fault > findings->fault) {
		findings->fault = fault;
		findings->error = *err;
	}
}

static void plan_source(struct planning *planning, enum value_use use, const struct source *source)
{
	struct value_findings *findings = &planning->spans->value_findings[use];
	struct compiled_value value;
	struct error err;
	enum value_fault fault = compile_source(planning, source, &value, &err);

	if (!fault && use >= VALUE_OF_TEST)
		fault = compile_test(planning, use - VALUE_OF_TEST, &value, &err);
	if (!fault && value.form == VALUE_NONE)
		return;
	if (!fault && need_of_agent(&value))
		findings->need_of_agent = need_of_agent(&value);
	if (fault) {
		notation_free(&value.notation);
	} else if (!store(planning, use, value)) {
		fail_with(&err, "ask for fewer values, or fewer functions",
			  "%s has more to read than a hook has room for", planning->opened.title);
		fault = FAULT_IS_DROPPED;
	}
	findings->is_found |= !fault;
	if (!fault)
		return;
	note_fault(findings, planning->span, fault, &err);
	findings->source = source;
	if (fault == FAULT_IS_DROPPED || use == VALUE_OF_KEY)
		store(planning, use, failing_value());
}

static void keep(struct planning *planning, size_t *count, const char *name,
		 struct compiled_value value)
{
	char *valid CLEANUP(free) = text_valid(name, strlen(name));

	if (*count == (planning->query->settings.records_values ? MAX_ARGUMENTS : MAX_KEPT_VALUES))
		notation_free(&value.notation);
	else if (store(planning, VALUE_OF_KEPT + *count, value) ||
		 store(planning, VALUE_OF_KEPT + *count, failing_value()))
		planning->values.kept_names[(*count)++] =
			name_table_add(&planning->spans->notations.names, valid);
}

static void plan_kept_values(struct planning *planning, bool has_parameters)
{
	struct value_scope *scope = &planning->opened.scope;
	size_t count = 0;

	store(planning, VALUE_OF_OWN_LABEL, declared_label(planning, false));
	for (size_t i = 0; i < scope->argument_count; i++)
		warn_of_argument(&planning->opened.arguments, i, planning->messages);
	VEC_FOR (variable, scope->variables)
		if (has_parameters)
			keep(planning, &count, variable->name, compile_variable(scope, variable));
	VEC_FOR (parameter, scope->parameters)
		if (!parameter->is_alias)
			keep(planning, &count, parameter->name,
			     compile_parameter(scope, parameter));
}

static void record_value(struct planning *planning, const char *name, struct compiled_value value)
{
	size_t count = planning->recorded_count;

	/* A function that is only one jump or return has its result at the same action. */
	if (count == MAX_ARGUMENTS - 1 && !planning->is_at_end && planning->file &&
	    planning->action->exit)
		notation_free(&value.notation);
	else
		keep(planning, &planning->recorded_count, name, value);
	if (count == planning->recorded_count && !planning->is_at_end)
		planning->values.kept_arguments = KEEPS_SOME_ARGUMENTS;
}

/* In hexadecimal, since nothing tells how many of its bits count, or whether one is a sign. */
static struct compiled_value as_register(struct compiled_value value)
{
	value.number_kind = LABEL_UNSIGNED;
	value.notation.kind = NOTATION_POINTER;
	notation_add_name(&value.notation, 0, "0");
	return value;
}

static void record_numbered_arguments(struct planning *planning, bool are_registers)
{
	const struct value_scope *scope = &planning->opened.scope;

	for (size_t i = 0; i < scope->argument_count; i++) {
		char *name CLEANUP(free) = format_string("arg%zu", i);
		struct compiled_value value = compile_operand(&scope->arguments[i]);

		warn_of_argument(&planning->opened.arguments, i, planning->messages);
		record_value(planning, name, are_registers ? as_register(value) : value);
	}
}

/* With those that have no name, and one for `...`. */
static size_t count_parameters(Dwarf_Die *function)
{
	size_t count = 0;

	FOR_EACH_CHILD (child, function)
		count += dwarf_tag(&child) == DW_TAG_formal_parameter ||
			 dwarf_tag(&child) == DW_TAG_unspecified_parameters;
	return count;
}

static void record_parameters(struct planning *planning)
{
	struct value_scope *scope = &planning->opened.scope;

	VEC_FOR (variable, scope->variables)
		record_value(planning, variable->name, compile_variable(scope, variable));
	VEC_FOR (parameter, scope->parameters)
		if (!parameter->is_alias)
			record_value(planning, parameter->name,
				     compile_parameter(scope, parameter));
	if (!planning->is_at_end &&
	    count_parameters(&scope->function) > scope->variables.count + scope->parameters.count)
		planning->values.kept_arguments = KEEPS_SOME_ARGUMENTS;
}

static void record_result(struct planning *planning, bool is_register)
{
	struct value_scope *scope = &planning->opened.scope;
	struct compiled_value value = compile_result(scope);

	for (int number = 1; scope->result == RESULT_OF_KERNEL && number < MOST_NAMED_ERRORS;
	     number++) {
		char *name CLEANUP(free) =
			errno_name(number) ? format_string("-%s", errno_name(number)) : NULL;

		value.notation.kind = NOTATION_ENUM;
		if (name)
			notation_add_name(&value.notation, (uint64_t)-number, name);
	}
	if (value.form)
		record_value(planning, "result", is_register ? as_register(value) : value);
}

static void note_types(struct planning *planning, bool has_types)
{
	struct file_planning *shared = planning->shared;

	if (planned_group(planning)->action == ACTION_TRACE) {
		*(has_types ? &shared->typed_count : &shared->untyped_count) +=
			!planning->is_at_end;
	} else if (!has_types && !planning->is_at_end) {
		shared->untyped_span = shared->untyped_span ?: planning->span + 1;
		shared->has_more_untyped_spans |= shared->untyped_span != planning->span + 1;
	}
}

/* With no types, a function that was asked for keeps its registers, and any other nothing. */
static void plan_recorded_values(struct planning *planning)
{
	const struct value_scope *scope = &planning->opened.scope;
	const struct hook_group *group = planned_group(planning);
	bool is_function = group && group->kind != GROUP_PROBES;
	bool has_types = is_function ? scope->function.addr && scope->has_all_names
				     : scope->parameters.count > 0;

	if (is_function)
		note_types(planning, has_types);
	if (is_function && !has_types &&
	    (group->action == ACTION_TRACE || group->kind == GROUP_COPY))
		return;
	if (!planning->is_at_end)
		planning->values.kept_arguments = KEEPS_ALL_ARGUMENTS;
	if (scope->result)
		record_result(planning, is_function && !has_types);
	else if (has_types)
		record_parameters(planning);
	else
		record_numbered_arguments(planning, !group || is_function);
}

/* All that is read at a start, or all at an end. */
static void plan_phase(struct planning *planning, enum site_role role)
{
	const struct query *query = planning->query;
	bool takes_all = role == ROLE_INSTANT;

	if (role == ROLE_LABEL ? query->by.kind == SOURCE_LABEL
			       : query->by.kind && !planning->labels_late &&
					 (takes_all || query->by.is_at_end == planning->is_at_end))
		plan_source(planning, VALUE_OF_LABEL, &query->by);
	for (uint32_t i = 0; i < query->settings.condition_count; i++)
		if (takes_all || query->tested[i].is_at_end == planning->is_at_end)
			plan_source(planning, VALUE_OF_TEST + i, &query->tested[i]);
	if ((role == ROLE_START || role == ROLE_LABEL) &&
	    (query->settings.tracks_calls & TRACKS_DETAILS))
		plan_kept_values(planning,
				 planning->file && !action_site(planning->file, planning->action));
	else if (role <= ROLE_INSTANT && query->settings.records_values)
		plan_recorded_values(planning);
}

uint32_t add_site_values(struct hooked_file *file, const struct site_values *values)
{
	static const struct site_values none;
	size_t size = site_values_bytes(values);

	if (memcmp(values, &none, size) == 0)
		return 0;

	uint64_t *number =
		int_map_place(&file->value_numbers, bytes_hash((const char *)values, size));

	if (!*number) {
		*VEC_ADD(file->values) = memcpy(allocate(1, size), values, size);
		*number = file->values.count;
	}
	return (uint32_t)*number;
}

/*
 * Calls that a test of their end turns away should use up no labels. On x86-64 the kernel leaves
 * the parameters in their registers, and most calls leave their descriptor as it is.
 */
static bool may_label_late(const struct query *query, const char *span, enum system_call_way way)
{
	return !IS_ARM64 && way == BY_INSTRUCTION && query->settings.tests_at_end &&
	       !query->settings.tracks_calls && query->by.kind == SOURCE_EXPRESSION &&
	       !query->by.is_at_end && query->by.expression.count == 1 && !strstr(span, ":close") &&
	       !strstr(span, ":dup");
}

struct site_values plan_system_call_values(struct span_set *spans, uint32_t span,
					   enum system_call_way way, bool is_at_end)
{
	const struct query *query = spans->request->query;
	struct planning planning = {
		spans, query, .span = span, .is_at_end = is_at_end,
		.labels_late = may_label_late(query, spans->spans.items[span].id, way)};

	if (planning.labels_late && is_at_end) {
		system_call_scope_open(&planning.opened, &spans->spans.items[span], way, false);
		plan_source(&planning, VALUE_OF_LABEL, &query->by);
		action_scope_free(&planning.opened);
	}
	system_call_scope_open(&planning.opened, &spans->spans.items[span], way, is_at_end);
	plan_phase(&planning, is_at_end ? ROLE_END : ROLE_START);
	action_scope_free(&planning.opened);
	return planning.values;
}

static bool reads_at(const struct query *query, bool is_at_end)
{
	if (query->settings.records_values)
		return true;
	if (is_at_end)
		return query_reads_at_end(query);
	return query->by.kind || query->settings.condition_count ||
	       (query->settings.tracks_calls & TRACKS_DETAILS);
}

static void plan_role(struct planning *planning, struct hooked_file *file, enum site_role role)
{
	const struct query *query = planning->query;
	const struct site *site = action_site(file, planning->action);
	enum pairing pairing = action_pairing(
		(struct planned_action){planning->spans, query, file, planning->action});

	planning->is_at_end = role == ROLE_END;
	planning->spans->has_guards |= pairing == PAIR_BY_GUARD;
	if (role > ROLE_INSTANT && role != ROLE_LABEL)
		return;
	if (pairing != PAIR_BY_KEY && !reads_at(query, planning->is_at_end))
		return;
	/* Most functions of a large run have nothing to read. */
	if (!site && query->by.kind == SOURCE_LABEL && query->labels_are_optional &&
	    pairing != PAIR_BY_KEY && !query->settings.condition_count &&
	    !query->settings.tracks_calls && !query->settings.records_values)
		return;
	action_scope_open(&planning->opened, planning->spans, file, planning->action,
			  planning->is_at_end,
			  query_has_names(query) ||
				  (!site && ((query->settings.tracks_calls & TRACKS_DETAILS) ||
					     query->settings.records_values)),
			  &planning->shared->calls);
	if (pairing == PAIR_BY_KEY)
		plan_source(planning, VALUE_OF_KEY, &query->keys[planning->is_at_end]);
	/* --by and --where apply only to spans. */
	if (planned_group(planning)->action == ACTION_TRACE)
		plan_recorded_values(planning);
	else
		plan_phase(planning, role);
	action_scope_free(&planning->opened);
}

static bool needs_result_address(const struct site_values *values)
{
	for (size_t i = 0; i < values->step_count; i++)
		if (values->steps[i].kind == STEP_REGISTER &&
		    values->steps[i].detail == ADDRESS_OF_RESULT)
			return true;
	return false;
}

static void plan_action(struct planning planning, struct hooked_file *file,
			struct hook_action *action, struct int_map *returning_groups)
{
	const struct hook_group *group = &file->groups.items[action->group];

	planning.action = action;
	planning.span = group->id;
	if (group->action == ACTION_PROBE) {
		if (action->role != NO_ROLE)
			plan_role(&planning, file, action->role);
	} else {
		if (action->is_entry)
			plan_role(&planning, file, ROLE_START);
		if (action->exit != EXIT_NONE && action->exit != EXIT_LOOP)
			plan_role(&planning, file, ROLE_END);
	}
	if (needs_result_address(&planning.values))
		*int_map_place(returning_groups, action->group) = true;
	action->values = add_site_values(file, &planning.values);
}

/* An entry tells where the result will lie. */
static void keep_result_address(struct hooked_file *file, struct hook_action *action)
{
	struct site_values values = {0};

	if (action->values)
		memcpy(&values, file->values.items[action->values - 1],
		       site_values_bytes(file->values.items[action->values - 1]));
	values.keeps_result_address = true;
	action->values = add_site_values(file, &values);
}

static bool reads_values(const struct query *query, const struct hook_group *group)
{
	return !group->obstacle && (span_of_group(group) != NO_SPAN ||
				    (query->settings.records_values &&
				     group->action == ACTION_TRACE && has_own_id(group)));
}

static void warn_of_missing_types(const struct span_set *spans, const struct hooked_file *file,
				  size_t first_group, const struct file_planning *shared,
				  struct messages *messages)
{
	static const char advice[] = "build with -g, or with debug = 2 in Cargo";
	const char *path = file->binary->path;

	if (shared->untyped_span)
		warn_user(
			messages,
			"%s%s no types in the debug information, so a call keeps only its registers, whether it uses them or not, and an inlined one nothing",
			spans->spans.items[shared->untyped_span - 1].id,
			shared->has_more_untyped_spans ? " and others have" : " has");
	if (shared->untyped_count && !shared->typed_count)
		warn_user(
			messages,
			"the calls of %s keep no values, since no debug information has their types; %s, or name a function with -f for its registers",
			path, advice);
	else if (shared->untyped_count)
		explain(messages,
			"%zu functions of %s keep no values, since no debug information has their types; %s",
			shared->untyped_count, path, advice);
	for (size_t i = first_group; i < file->groups.count; i++) {
		if (file->groups.items[i].kind != GROUP_ANNOUNCER)
			continue;
		warn_user(
			messages,
			"the calls of %s keep no values, since -finstrument-functions tells of them only after they have begun; build without it",
			path);
		break;
	}
}

void plan_values(struct span_set *spans, struct hooked_file *file, struct messages *messages)
{
	const struct query *query = spans->request->query;
	struct int_map returning_groups CLEANUP_IN_PLACE(int_map_free) = {0};
	struct file_planning shared = {0};
	size_t first = TAKE_LEAVING(file->valued_groups, file->groups.count);
	bool is_needed = query && first < file->groups.count &&
			 (reads_at(query, false) || reads_at(query, true) || query->keys->kind);

	/* It may have been opened for the places of probes, without what values need. */
	if (is_needed && query->settings.records_values && !file->binary->code.namesakes.has_values)
		file_forget_names(file);
	for (size_t i = 0; is_needed && i < file->actions.count; i++) {
		struct hook_action *action = &file->actions.items[i];
		const struct hook_group *group = &file->groups.items[action->group];

		if (action->group >= first && reads_values(query, group))
			plan_action((struct planning){spans, query, messages, .file = file,
						      .shared = &shared},
				    file, action, &returning_groups);
	}
	for (size_t i = 0; returning_groups.count > 0 && i < file->actions.count; i++)
		if (file->actions.items[i].is_entry &&
		    int_map_get(&returning_groups, file->actions.items[i].group))
			keep_result_address(file, &file->actions.items[i]);
	if (is_needed && messages && query->settings.records_values)
		warn_of_missing_types(spans, file, first, &shared, messages);
	VEC_FREE(shared.calls);
	VEC_FREE(file->new_copies);
}

static const char *option_of(size_t use)
{
	return use == VALUE_OF_LABEL ? "--by" : use == VALUE_OF_KEY ? "--key" : "--where";
}

static bool is_worth_a_word(const struct query *query, size_t use,
			    const struct value_findings *findings)
{
	return findings->fault && (use != VALUE_OF_LABEL || !query->labels_are_optional);
}

void warn_of_missing_values(struct span_set *spans, bool is_running, struct messages *messages)
{
	for (size_t use = 0; messages && use < VALUE_OF_KEPT; use++) {
		struct value_findings *findings = &spans->value_findings[use];

		/* That only some spans have a label is nothing new, and a start may await one. */
		if (!is_worth_a_word(spans->request->query, use, findings) ||
		    (!findings->is_found && !is_running) || (use == VALUE_OF_KEY && !is_running) ||
		    (findings->is_found && findings->fault == FAULT_IS_LACKING &&
		     (use == VALUE_OF_LABEL || findings->source->kind == SOURCE_LABEL)))
			continue;

		char *others CLEANUP(free) = findings->fault_count > 1
						     ? format_string(", and %zu more spans lack it",
								     findings->fault_count - 1)
						     : copy_string("");

		warn_user(messages, "%s %s: %s%s; those calls are %s", option_of(use),
			  findings->source->expression.text, findings->error.cause, others,
			  use >= VALUE_OF_TEST			? "filtered out"
			  : use == VALUE_OF_KEY			? "dropped"
			  : findings->fault == FAULT_IS_DROPPED ? "under " LABEL_UNREADABLE
								: "not split");
		findings->fault = NO_FAULT;
		findings->fault_count = 0;
	}
}

static int check_tests_at_end(const struct span_set *spans, struct error *err)
{
	if (spans->request->query->settings.is_recording)
		return fail_usage_with(
			err, "test a parameter, or time the calls without recording them",
			"--where cannot test a call's end in a recording, which has its start by then");
	VEC_FOR (span, spans->spans)
		if (span->is_polled && !span->is_function)
			return fail_usage_with(
				err, "test its start, or leave that span out",
				"--where cannot test the end of %s, which is a future's", span->id);
	return 0;
}

int check_values(const struct span_set *spans, struct error *err)
{
	const struct query *query = spans->request->query;
	const struct value_findings *key = &spans->value_findings[VALUE_OF_KEY];

	if (query->keys->kind && spans->has_guards && !key->is_found && !key->fault)
		return fail_usage_with(
			err, "leave it out",
			"--key does not apply to these spans, which pair by themselves");
	for (size_t use = 0; use < VALUE_OF_KEPT; use++) {
		const struct value_findings *findings = &spans->value_findings[use];

		/* Some of many spans may lack a value. It is a mistake only if all of them do. */
		if (!is_worth_a_word(query, use, findings) ||
		    (findings->is_found && use != VALUE_OF_KEY))
			continue;
		fail(err, "cannot use %s %s: %s", option_of(use), findings->source->expression.text,
		     findings->error.cause);
		return remedy(err, "%s%s", findings->error.remedy,
			      use == VALUE_OF_KEY && findings->is_found
				      ? "; --key START,END names a value for each side"
			      : use == VALUE_OF_LABEL && spans->request->end_probe &&
					      !query->by.is_at_end
				      ? "; end:NAME is a value of the end"
				      : "");
	}
	return query->settings.tests_at_end ? check_tests_at_end(spans, err) : 0;
}

const char *values_need_agent(const struct span_set *spans)
{
	for (size_t use = 0; use < VALUE_OF_KEPT; use++)
		if (spans->value_findings[use].need_of_agent)
			return spans->value_findings[use].need_of_agent;
	return spans->request->query && spans->request->query->settings.records_values
		       ? "is recorded"
		       : NULL;
}
