#include "plan/site_plan.h"

#include <string.h>

#include "code/operand.h"
#include "plan/span_code.h"

/* One site's arguments, while it is planned. */
struct arguments {
	const struct binary *binary;
	const struct site *site;
	string_list operands;
	struct messages *messages;
	uint32_t span_index;
	/* It is for the engine that takes what the other has left over. */
	bool takes_leftovers;
	bool takes_any;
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
	const struct elf_file *file = arguments->binary->file;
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
	if (arguments->messages && arguments->site->step.exit != EXIT_TAIL_CALL &&
	    arguments->site->step.exit != EXIT_LOOP)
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
	uint32_t number = arguments->site->place_number;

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
	struct value_spec spec = {.form = forms[source->kind]};

	if (source->kind == SOURCE_LABEL)
		return declared_label(arguments);
	if (source->kind == SOURCE_SYMBOL && arguments->site->step.is_entry)
		return symbol_value(arguments->site->symbol);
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

static bool tests_label(const struct query *query)
{
	for (uint32_t i = 0; i < query->settings.condition_count; i++)
		if (query->tested[i].kind == SOURCE_LABEL)
			return true;
	return false;
}

static struct site_spec plan_site(const struct arguments *arguments, const struct span *span,
				  enum site_role role, const struct query *query)
{
	struct site_spec spec = {.role = role,
				 .awaits_label = is_of_layer(arguments->site) && tests_label(query),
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

static const struct site_spec *share_spec(site_plan *plan, const struct site_spec *spec)
{
	enum { LOOK_BACK = 4 };

	for (size_t i = plan->specs.count; i-- > 0 && plan->specs.count - i <= LOOK_BACK;)
		if (memcmp(plan->specs.items[i], spec, sizeof(*spec)) == 0)
			return plan->specs.items[i];
	return *VEC_ADD(plan->specs) = memcpy(NEW(struct site_spec), spec, sizeof(*spec));
}

struct site_spec planned_spec(const struct planned_site *planned)
{
	struct site_spec spec = *planned->shared;

	spec.span = planned->span;
	spec.step = planned->site->step;
	if (planned->is_alone && spec.step.exit == EXIT_TAIL_CALL)
		spec.step.exit = EXIT_UNKNOWN_CALLEE;
	spec.step.is_tail_callee &= !planned->is_alone;
	return spec;
}

/* Appends those sites of the probe that have the role. */
static void plan_role(site_plan *plan, struct arguments arguments, const struct span *span,
		      struct site *sites, size_t count, enum site_role role,
		      const struct query *query)
{
	for (size_t i = 0; i < count; i++) {
		if (is_role_of_poll(role) && *sites[i].hidden != HIDDEN_POLLED_KEY)
			continue;
		if (span->is_function &&
		    (sites[i].step.is_entry != (role == ROLE_START) ||
		     (sites[i].is_left_over != arguments.takes_leftovers && !arguments.takes_any)))
			continue;
		arguments.site = &sites[i];
		if (!span->is_function || query->settings.is_labelled ||
		    query->settings.condition_count || query->settings.tracks_calls)
			operands_split(sites[i].arguments, &arguments.operands);

		struct site_spec spec = plan_site(&arguments, span, role, query);

		*VEC_ADD(plan->sites) =
			(struct planned_site){&sites[i], arguments.span_index,
					      arguments.takes_leftovers, share_spec(plan, &spec)};
		string_list_free(&arguments.operands);
	}
}

static void plan_probe(site_plan *plan, struct arguments arguments, const struct span *span,
		       const struct span_probe *probe, const struct query *query)
{
	const struct site_list *list =
		span->is_function ? &arguments.binary->functions : &arguments.binary->list;
	size_t count;
	struct site *sites = site_list_find(list, probe->provider, probe->name, &count);
	struct gap_place place = {.path = arguments.binary->path, .span = span->id};

	if (probe->role == ROLE_LABEL && query->by.kind != SOURCE_LABEL && !tests_label(query))
		return;
	if (site_list_has_misplaced(list, probe->provider, probe->name))
		report_gap(
			arguments.messages, place,
			"a site of %s:%s in %s is not timed: its note points at no no-op, so the code was changed after linking; use the file as it was linked",
			probe->provider, probe->name, place.path);
	if (count > 0 && !arguments.binary->is_native) {
		report_gap(arguments.messages, place,
			   "%s is not timed in %s, which is built for another machine", span->id,
			   place.path);
		return;
	}
	if (span->is_function)
		plan_role(plan, arguments, span, sites, count, ROLE_END, query);
	plan_role(plan, arguments, span, sites, count, probe->role, query);
}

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

static void plan_span(site_plan *plan, struct arguments arguments, const struct span *span,
		      const struct query *query)
{
	const struct binary *binary = arguments.binary;

	if (binary->checked.ranges.count > 0 && has_checked_site(binary, span)) {
		report_gap(arguments.messages,
			   (struct gap_place){.path = binary->path, .span = span->id},
			   "%s is not timed in %s: " CHECKED_CODE_OBSTACLE, span->id, binary->path);
		return;
	}
	VEC_FOR (probe, span->probes)
		plan_probe(plan, arguments, span, probe, query);
}

static void plan_allocators(site_plan *plan, const struct binary *binary)
{
	size_t count;
	struct site *sites = site_list_find(&binary->functions, ALLOCATOR_PROVIDER, "", &count);

	for (size_t i = 0; i < count; i++) {
		struct site_spec spec = {.pairing = PAIR_BY_STACK, .allocator = sites[i].allocator};

		*VEC_ADD(plan->sites) =
			(struct planned_site){&sites[i], NO_SPAN, false, share_spec(plan, &spec)};
	}
}

void site_plan_add(site_plan *plan, const struct binary *binary, struct span_choice spans,
		   const struct query *query, struct messages *messages)
{
	struct span_probe callee = {FUNCTION_PROVIDER, TAIL_CALLEE, ROLE_START, false};
	const char *function_engine = spans.set->function_engine;
	struct arguments arguments = {
		.binary = binary,
		.span_index = NO_SPAN,
		.takes_any = !spans.engine,
		.takes_leftovers = spans.engine && function_engine &&
				   strcmp(spans.engine, function_engine) != 0,
	};

	if (!binary->file)
		return;
	/* A file's functions are known before it is first planned. */
	if (spans.first == 0 && !arguments.takes_leftovers)
		plan_span(plan, arguments,
			  &(struct span){.is_function = true, .probes = {&callee, 1, 1}}, query);
	if (spans.first == 0)
		plan_allocators(plan, binary);
	arguments.messages = messages;
	for (size_t index = spans.first; index < spans.set->spans.count; index++) {
		arguments.span_index = (uint32_t)index;
		if (span_is_timed_by(spans.set, index, spans.engine))
			plan_span(plan, arguments, &spans.set->spans.items[index], query);
	}
}

void site_plan_move(site_plan *to, site_plan *from)
{
	if (to->sites.count == 0)
		from->sites = TAKE_LEAVING(to->sites, from->sites);
	VEC_FOR (planned, from->sites)
		*VEC_PUSH(to->sites) = *planned;
	VEC_FOR (spec, from->specs)
		*VEC_PUSH(to->specs) = *spec;
	from->sites.count = from->specs.count = 0;
}

void site_plan_free(site_plan *plan)
{
	VEC_FOR (spec, plan->specs)
		free(*spec);
	VEC_FREE(plan->specs);
	VEC_FREE(plan->sites);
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

/* Some of many spans may lack the argument. It is a mistake only if all of them do. */
static int check_source(const site_plan *plan, const char *option, const struct source *source,
			bool is_at_end, struct error *err)
{
	const struct site *lacking = NULL;

	VEC_FOR (planned, plan->sites) {
		const struct site *site = planned->site;
		bool is_labelled = strchr(site->hidden, HIDDEN_LABEL) ||
				   strchr(site->hidden, HIDDEN_SIZED_LABEL);

		if (site->allocator.kind || is_role_of_poll(planned->shared->role) ||
		    (planned->shared->role != ROLE_INSTANT &&
		     (planned->shared->role == ROLE_END) != is_at_end))
			continue;
		if (source->kind == SOURCE_LABEL ? is_labelled
						 : argument_count(site) >= arguments_needed(source))
			return 0;
		lacking = site;
	}
	if (lacking && source->kind == SOURCE_LABEL)
		return fail_with(
			err,
			"give it one with PROBE_SCOPE_LABEL or span!(..., label = text), or use str:arg0",
			"cannot use %s: %s:%s has no label", option, lacking->provider,
			lacking->name);
	return lacking ? fail_no_argument(option, arguments_needed(source), lacking, err) : 0;
}

static bool has_only_own_keys(const site_plan *plan)
{
	bool has_guards = false;

	VEC_FOR (planned, plan->sites) {
		if (planned->shared->pairing == PAIR_BY_KEY)
			return false;
		has_guards |= planned->shared->pairing == PAIR_BY_GUARD;
	}
	return has_guards;
}

int site_plan_check(const struct target *target, const struct span_set *spans,
		    const struct query *query, struct error *err)
{
	site_plan plan CLEANUP_IN_PLACE(site_plan_free) = {0};

	if (query->key.kind == SOURCE_NONE && query->by.kind == SOURCE_NONE &&
	    !query->settings.condition_count)
		return 0;
	VEC_FOR (binary, target->cache)
		site_plan_add(&plan, *binary, (struct span_choice){.set = spans}, query, NULL);
	if (query->key.kind != SOURCE_NONE && has_only_own_keys(&plan))
		return fail_usage_with(
			err, "leave it out",
			"--key does not apply to these spans, which pair by themselves");
	VEC_FOR (planned, plan.sites)
		if (planned->shared->pairing == PAIR_BY_KEY &&
		    argument_count(planned->site) < arguments_needed(&query->key))
			return fail_no_argument("--key", arguments_needed(&query->key),
						planned->site, err);
	for (uint32_t i = 0; i < query->settings.condition_count; i++)
		if (check_source(&plan, "--where", &query->tested[i], false, err) != 0)
			return -1;
	return query->labels_are_optional
		       ? 0
		       : check_source(&plan, "--by", &query->by, query->labels_at_end, err);
}
