#include "values/compiler.h"

#include <dwarf.h>
#include <string.h>

#include "base/text.h"
#include "values/containers.h"
#include "values/labelling.h"
#include "values/parameters.h"
#include "values/results.h"

enum { WORD_BYTES = 8, MOST_LAYERS = 16, MOST_NAMES_SHOWN = 24, HIGHEST_ERRNO = 4095 };

/* What the terms so far stand for. One with no type is 8 bytes with a sign, until it is cast. */
struct operand {
	struct value value;
	bool is_read;
	struct reading_plan plan;
	/* If it is a parameter that an `async fn` owns: these stop any poll but the first. */
	struct steps first_poll;
};

/* Each function that applies a term gives false, and sets the fault, if it cannot. */
struct compiler {
	struct value_scope *scope;
	const struct expression *expression;
	enum value_fault fault;
	struct error *err;
};

#define FAULT(compiler, kind, advice, ...) \
	((compiler)->fault = (kind), fail_with((compiler)->err, advice, __VA_ARGS__), false)

void value_scope_free(struct value_scope *scope)
{
	code_place_free(&scope->place);
	VEC_FREE(scope->variables);
	VEC_FREE(scope->parameters);
}

static struct operand operand_at(struct value_scope *scope, Dwarf_Die type, struct location at)
{
	return (struct operand){.value = {&scope->place, type, .at = at}};
}

static struct operand operand_of_number(struct value_scope *scope, struct steps steps)
{
	return operand_at(scope, (Dwarf_Die){0}, location_of(piece_of_number(steps, WORD_BYTES)));
}

static void set_plan(struct operand *operand, struct reading_plan plan)
{
	notation_free(&operand->plan.value.notation);
	operand->plan = plan;
	operand->is_read = true;
}

static void set_number(struct operand *operand, struct steps steps, enum label_kind kind)
{
	set_plan(operand, (struct reading_plan){.value = {VALUE_NUMBER, kind, .steps = steps}});
}

static void add_to_list(char **list, size_t *count, const char *name)
{
	if (++*count <= MOST_NAMES_SHOWN + 1)
		free(TAKE_LEAVING(*list, format_string("%s%s%s", *list ?: "", *list ? ", " : "",
						       *count > MOST_NAMES_SHOWN ? "..." : name)));
}

static void add_member_names(struct debug_info *info, Dwarf_Die type, char **list, size_t *count,
			     int layers)
{
	struct variants variants CLEANUP_IN_PLACE(variants_free);
	member_list members CLEANUP_VEC = {0};

	type = complete_type(info, type);
	list_members(&type, &members);
	list_variants(&type, &variants);
	VEC_FOR (variant, variants.list)
		*VEC_ADD(members) = variant->member;
	VEC_FOR (member, members) {
		if (member->name)
			add_to_list(list, count,
				    is_of_rust(&type)
					    ? text_after(member->name, "__") ?: member->name
					    : member->name);
		else if (layers > 0 && *count <= MOST_NAMES_SHOWN)
			add_member_names(info, member->type, list, count, layers - 1);
	}
}

/* A new string that says what could follow it. */
static char *describe_fields(struct value value)
{
	char *list CLEANUP(free) = NULL;

	for (int i = 0;
	     i < MOST_LAYERS && (is_pointer(&value.type) || is_option(&value.type) ||
				 is_smart_pointer(&value.type) || !*type_name(&value.type));
	     i++)
		if (!value_unwrap(&value))
			break;
	add_member_names(value.place->info, value.type, &list, &(size_t){0}, MOST_LAYERS / 4);
	if (list)
		return format_string("it has %s", list);
	return copy_string(
		is_record(&value.type) ? "the debug information has no fields of its type"
		: value.type.addr
			? "it has no fields"
			: "it has no type; reach a field by its offset, as in *(arg0+16)");
}

static bool read_operand_fully(struct compiler *compiler, struct operand *operand)
{
	if (operand->is_read)
		return true;
	if (!operand->value.type.addr) {
		set_plan(operand, plan_plain_reading(&operand->value, TYPE_I64));
		return true;
	}
	if ((operand->is_read = plan_reading(&operand->value, &operand->plan)))
		return true;

	char *fields CLEANUP(free) = describe_fields(operand->value);
	char *advice CLEANUP(free) =
		format_string("name a field or an element of it, or its len(); %s", fields);

	return FAULT(compiler, FAULT_IS_MISFIT, advice, "in %s, it is no number, enum or text",
		     compiler->scope->title);
}

static bool is_unread_array(struct operand *operand)
{
	return !operand->is_read && operand->value.type.addr &&
	       dwarf_tag(&operand->value.type) == DW_TAG_array_type;
}

/* A pointer counts as its address here, and an array too. */
static bool read_number(struct compiler *compiler, struct operand *operand)
{
	struct value *value = &operand->value;
	struct reading_plan *plan = &operand->plan;

	if (!operand->is_read && is_pointer(&value->type) && !is_reference(&value->type))
		set_plan(operand, plan_plain_reading(value, TYPE_POINTER));
	if (is_unread_array(operand))
		set_number(operand, value_address(value), LABEL_UNSIGNED);
	if (!read_operand_fully(compiler, operand))
		return false;
	if (plan->value.form == VALUE_WIDE) {
		steps_add(&plan->value.steps, STEP_SWAP, 0, 0);
		steps_add(&plan->value.steps, STEP_SKIP_IF_ZERO, 0, 0);
	}
	if (plan->value.number_kind == LABEL_FLOAT || plan->value.number_kind == LABEL_DOUBLE ||
	    plan->value.form == VALUE_FILE)
		return FAULT(compiler, FAULT_IS_MISFIT, "use it as it is",
			     "in %s, it is no whole number and no pointer", compiler->scope->title);
	set_number(operand, plan->value.steps,
		   plan->value.number_kind == LABEL_NEGATIVE ? LABEL_NEGATIVE : LABEL_UNSIGNED);
	return true;
}

/* It becomes a value with no type again. */
static void forget_reading(struct operand *operand, struct piece piece)
{
	notation_free(&operand->plan.value.notation);
	operand->is_read = false;
	operand->value.type = (Dwarf_Die){0};
	operand->value.bit_count = 0;
	operand->value.at = location_of(piece);
}

/* NULL unless it is the variant's own name, or that of a field which no other variant has. */
static const struct variant *variant_with(struct value *value, const struct variants *variants,
					  const char *name)
{
	const struct variant *owner = NULL;
	size_t owners = 0;
	struct member member;

	VEC_FOR (variant, variants->list) {
		if (strcmp(variant->member.name, name) == 0)
			return variant;
		if (find_member(value->place->info, &variant->member.type, name, &member)) {
			owner = variant;
			owners++;
		}
	}
	return owners == 1 ? owner : NULL;
}

static bool enter_field(struct value *value, const char *name)
{
	struct variants variants CLEANUP_IN_PLACE(variants_free);
	char *numbered CLEANUP(free) = format_string("__%s", name);
	struct member member;

	if (is_smart_pointer(&value->type))
		return false;
	list_variants(&value->type, &variants);

	const struct variant *variant = variant_with(value, &variants, name);

	if (variant)
		value_enter_variant(value, &variants, variant, (struct stop){READ_NOTHING, 0});
	if (variant && strcmp(variant->member.name, name) == 0)
		return true;
	if (!find_member(value->place->info, &value->type, name, &member) &&
	    !find_member(value->place->info, &value->type, numbered, &member))
		return false;
	value_enter_member(value, &member);
	return true;
}

static bool find_field(struct value *value, const char *name)
{
	struct value inner = *value;

	for (int i = 0; !enter_field(&inner, name); i++)
		if (i == MOST_LAYERS || !value_unwrap(&inner))
			return false;
	*value = inner;
	value->options = 0;
	return true;
}

static bool apply_field(struct compiler *compiler, struct operand *operand, const struct term *term)
{
	char *name CLEANUP(free) =
		copy_bytes(compiler->expression->text + term->start, term->length);

	if (!operand->is_read && find_field(&operand->value, name))
		return true;

	char *fields CLEANUP(free) = operand->is_read ? copy_string("it has no fields")
						      : describe_fields(operand->value);
	int before = term->start;

	while (before > 0 && strchr(" .->", compiler->expression->text[before - 1]))
		before--;

	const char *owner = compiler->expression->text + before;

	while (owner > compiler->expression->text && !strchr("(,:", owner[-1]))
		owner--;
	return FAULT(compiler, FAULT_IS_MISFIT, fields, "in %s, %.*s has no field \"%s\"",
		     compiler->scope->title, (int)(compiler->expression->text + before - owner),
		     owner, name);
}

static bool find_sequence(struct operand *operand, struct sequence *sequence)
{
	struct value inner = operand->value;

	for (int i = 0; !value_as_sequence(&inner, sequence); i++)
		if (operand->is_read || i == MOST_LAYERS || !value_unwrap(&inner))
			return false;
	operand->value = inner;
	operand->value.options = 0;
	return !operand->is_read;
}

static bool apply_index(struct compiler *compiler, struct operand *operand, uint64_t index)
{
	struct value *value = &operand->value;
	struct debug_info *info = value->place->info;
	Dwarf_Die element = complete_type(info, type_of(&value->type));
	bool is_array = is_unread_array(operand);
	struct dimension dimension =
		array_dimension(is_array ? &value->type : NULL, value->dimension);
	struct sequence sequence;

	if (!operand->is_read && type_bytes(&element) && !dimension.is_last) {
		value->at.offset += index * dimension.elements_in_one * type_bytes(&element);
		value->dimension++;
		return true;
	}
	if (!operand->is_read && type_bytes(&element) &&
	    (is_array ? dimension.length > index || (dimension.length <= 1 && !is_of_rust(&element))
		      : is_pointer(&value->type) && !is_reference(&value->type))) {
		if (!is_array)
			value_unwrap(value);
		value_enter_member(value, &(struct member){NULL, element,
							   .offset = index * type_bytes(&element)});
		return true;
	}
	if (!find_sequence(operand, &sequence))
		return FAULT(compiler, FAULT_IS_MISFIT, "leave the index out",
			     "in %s, it is no array, slice, vector or pointer",
			     compiler->scope->title);
	element = complete_type(info, sequence.element);
	steps_append(&value->guards, &sequence.count);
	steps_join_constant(&value->guards, STEP_MINIMUM, index + 1);
	steps_join_constant(&value->guards, STEP_XOR, index + 1);
	steps_stop_unless_zero(&value->guards, (struct stop){READ_NOTHING, 0});
	steps_offset(&sequence.address, (int64_t)(index * (type_bytes(&element) ?: 1)));
	value_move_to(value, sequence.address, element);
	if (!element.addr)
		set_plan(operand, plan_plain_reading(value, TYPE_U8));
	return true;
}

static bool apply_target(struct compiler *compiler, struct operand *operand)
{
	struct value inner = operand->value;

	for (int i = 0; !operand->is_read && i < MOST_LAYERS; i++) {
		bool is_last = is_pointer(&inner.type);

		if (!value_unwrap(&inner))
			break;
		if (is_last) {
			operand->value = inner;
			return true;
		}
	}
	if (!read_number(compiler, operand))
		return false;
	forget_reading(operand, piece_in_memory(operand->plan.value.steps, UINT64_MAX));
	return true;
}

static bool apply_cast(struct compiler *compiler, struct operand *operand, enum plain_type type)
{
	if (!operand->is_read && is_pointer(&operand->value.type) && type == TYPE_POINTER)
		set_plan(operand, plan_plain_reading(&operand->value, type));
	if (operand->is_read || operand->value.type.addr) {
		if (!read_number(compiler, operand))
			return false;
		forget_reading(operand, piece_of_number(operand->plan.value.steps, WORD_BYTES));
	}
	set_plan(operand, plan_plain_reading(&operand->value, type));
	return true;
}

static bool apply_text(struct compiler *compiler, struct operand *operand)
{
	bool is_raw = is_pointer(&operand->value.type) && !is_reference(&operand->value.type);

	if (is_raw && !operand->is_read)
		set_plan(operand, plan_plain_reading(&operand->value, TYPE_C_STRING));
	if (is_unread_array(operand) && array_dimension(&operand->value.type, 0).length <= 1)
		read_number(compiler, operand);
	if (!read_operand_fully(compiler, operand))
		return false;
	if (operand->is_read && operand->plan.value.form >= VALUE_FILE) {
		notation_free(&operand->plan.value.notation);
		operand->plan.value.notation =
			(struct notation){.may_be_null = operand->plan.value.notation.may_be_null};
		return true;
	}
	if (!read_number(compiler, operand))
		return false;
	set_plan(operand, plan_text(operand->plan.value.steps, NULL));
	return true;
}

static bool apply_word(struct compiler *compiler, struct operand *operand)
{
	if (!apply_text(compiler, operand))
		return false;
	operand->value.options = 0;
	operand->plan.value.takes_word = true;
	return true;
}

static bool apply_length(struct compiler *compiler, struct operand *operand)
{
	struct sequence sequence;
	bool is_sequence = find_sequence(operand, &sequence);

	if (is_sequence && !sequence.is_padded) {
		set_number(operand, sequence.count, LABEL_UNSIGNED);
		return true;
	}
	if (!operand->is_read && operand->value.type.addr)
		operand->is_read = plan_reading(&operand->value, &operand->plan);
	if (!operand->is_read || operand->plan.value.form < VALUE_C_STRING)
		return FAULT(compiler, FAULT_IS_MISFIT, "len() takes a text, a slice or a vector",
			     "in %s, it has no length", compiler->scope->title);
	if (operand->plan.value.form == VALUE_SIZED_STRING && !operand->plan.value.takes_word) {
		set_number(operand, operand->plan.length, LABEL_UNSIGNED);
		return true;
	}
	operand->value.options = 0;
	operand->plan.value.takes_length = true;
	operand->plan.value.notation.kind = NOTATION_TEXT_LENGTH;
	operand->plan.value.number_kind = LABEL_UNSIGNED;
	return true;
}

static bool apply_to_number(struct compiler *compiler, struct operand *operand,
			    const struct term *term)
{
	struct compiled_value *value = &operand->plan.value;

	if (term->kind == TERM_BUCKET && value->takes_length) {
		value->takes_bucket = true;
		value->notation.kind = NOTATION_TEXT_BUCKET;
		return true;
	}
	if (!read_number(compiler, operand))
		return false;
	operand->value.options = 0;
	if (term->kind == TERM_OFFSET) {
		steps_offset(&value->steps, term->number);
	} else if (term->kind == TERM_FILE) {
		value->form = VALUE_FILE;
		value->number_kind = LABEL_TEXT;
	} else {
		steps_add(&value->steps, STEP_HIGHEST_BIT, 0, 0);
		value->notation.kind = NOTATION_BUCKET;
	}
	return true;
}

static bool apply_term(struct compiler *compiler, struct operand *operand, const struct term *term)
{
	if (operand->plan.value.takes_length &&
	    (term->kind != TERM_BUCKET || operand->plan.value.takes_bucket))
		return FAULT(compiler, FAULT_IS_MISFIT, "leave the rest out",
			     "only log2() applies to the length of a C string or a word");
	switch (term->kind) {
	case TERM_FIELD:
		return apply_field(compiler, operand, term);
	case TERM_INDEX:
		return apply_index(compiler, operand, (uint64_t)term->number);
	case TERM_TARGET:
		return apply_target(compiler, operand);
	case TERM_CAST:
		return apply_cast(compiler, operand, (enum plain_type)term->number);
	case TERM_TEXT:
		return apply_text(compiler, operand);
	case TERM_WORD:
		return apply_word(compiler, operand);
	case TERM_LENGTH:
		return apply_length(compiler, operand);
	default:
		return apply_to_number(compiler, operand, term);
	}
}

static bool apply_sized_text(struct compiler *compiler, struct operand *pointer,
			     struct operand *length)
{
	if (!read_number(compiler, pointer) || !read_number(compiler, length))
		return false;
	steps_append(&pointer->value.guards, &length->value.guards);
	pointer->value.is_dropped |= length->value.is_dropped;
	set_plan(pointer, plan_text(pointer->plan.value.steps, &length->plan.value.steps));
	return true;
}

struct compiled_value compile_operand(const struct arg_spec *arg)
{
	enum label_kind kind = arg->is_signed ? LABEL_NEGATIVE : LABEL_UNSIGNED;

	if (arg->is_float)
		kind = arg->size_bytes == sizeof(float) ? LABEL_FLOAT : LABEL_DOUBLE;
	return (struct compiled_value){VALUE_NUMBER, kind, .steps = steps_of_operand(arg)};
}

static struct operand operand_of_argument(struct value_scope *scope, size_t number)
{
	struct compiled_value value = compile_operand(&scope->arguments[number]);
	struct operand operand = operand_of_number(scope, value.steps);

	set_plan(&operand, (struct reading_plan){.value = value});
	return operand;
}

static struct operand operand_of_variable(struct value_scope *scope, struct variable *variable)
{
	struct operand operand = {0};

	operand.value = value_of_variable(scope, variable, &operand.first_poll);
	return operand;
}

static struct operand operand_of_parameter(struct value_scope *scope,
					   const struct plain_parameter *parameter)
{
	struct operand operand =
		operand_of_number(scope, steps_of_operand(&scope->arguments[parameter->argument]));

	set_plan(&operand, plan_plain_reading(&operand.value, parameter->type));
	if (parameter->is_in_directory) {
		struct steps path = steps_of_operand(&scope->arguments[parameter->argument]);
		struct steps directory = steps_of_operand(scope->arguments);

		operand.plan.value.steps = steps_of_pair(&path, &directory);
	}
	if (parameter->is_file || parameter->is_in_directory) {
		operand.plan.value.form = VALUE_FILE;
		operand.plan.value.number_kind = LABEL_TEXT;
	}
	return operand;
}

static bool fail_unknown_name(struct compiler *compiler, const char *name)
{
	struct value_scope *scope = compiler->scope;
	char *list CLEANUP(free) = NULL;
	size_t count = 0;

	VEC_FOR (variable, scope->variables)
		add_to_list(&list, &count, variable->name);
	VEC_FOR (parameter, scope->parameters)
		add_to_list(&list, &count, parameter->name);

	char *advice CLEANUP(free) =
		list ? format_string("it has %s", list)
		: scope->has_all_names
			? copy_string("it has none with a name; arg0 is the first register")
			: copy_string(
				  "names need full debug information: build with -g, or debug = 2 in Cargo, or use --cargo; without it, write arg0, *(arg0+16) or str(arg0)");

	return FAULT(compiler, FAULT_IS_LACKING, advice, "%s has no parameter \"%s\"", scope->title,
		     name);
}

/* In C++, a field of `this` needs no more than its name. */
static bool begin_with_name(struct compiler *compiler, struct operand *operand,
			    const struct term *term)
{
	struct value_scope *scope = compiler->scope;
	char *name CLEANUP(free) =
		copy_bytes(compiler->expression->text + term->start, term->length);

	VEC_FOR (variable, scope->variables)
		if (strcmp(variable->name, name) == 0)
			return *operand = operand_of_variable(scope, variable), true;
	VEC_FOR (parameter, scope->parameters)
		if (strcmp(parameter->name, name) == 0)
			return *operand = operand_of_parameter(scope, parameter), true;
	VEC_FOR (variable, scope->variables)
		if (strcmp(variable->name, "this") == 0 &&
		    (*operand = operand_of_variable(scope, variable),
		     find_field(&operand->value, name)))
			return true;
	return fail_unknown_name(compiler, name);
}

static bool begin_with_result(struct compiler *compiler, struct operand *operand)
{
	struct value_scope *scope = compiler->scope;
	Dwarf_Die type = type_of(&scope->function);

	if (scope->result_obstacle)
		return FAULT(
			compiler, FAULT_IS_DROPPED,
			"with --cargo, or #[inline(never)] and pub, it has one; in C, make it noinline and not static",
			"%s has no result to read: %s", scope->title, scope->result_obstacle);
	if (!scope->result)
		return FAULT(compiler, FAULT_IS_LACKING,
			     "a function has one at its return, and a probe's end has end:arg0",
			     "%s has no result", scope->title);
	if (!scope->function.addr || !scope->has_all_names) {
		*operand = operand_of_argument(scope, 0);
		return true;
	}
	if (!type.addr || (type_bytes(&type) == 0 && is_of_rust(&type)))
		return FAULT(compiler, FAULT_IS_LACKING, "use a parameter", "%s returns nothing",
			     scope->title);
	*operand = operand_at(
		scope, type,
		result_location(scope->place.info, type, scope->result == RESULT_OF_RUST));
	return true;
}

/* The kernel returns one as a negative number. */
static bool begin_with_errno(struct compiler *compiler, struct operand *operand)
{
	struct value_scope *scope = compiler->scope;
	struct piece piece = piece_in_memory(steps_of_register(ADDRESS_OF_ERRNO, 0), sizeof(int));

	if (scope->result == RESULT_OF_KERNEL) {
		struct steps kept = {0};
		struct steps cleared = {0};

		piece = piece_of_number(steps_of_operand(scope->arguments), WORD_BYTES);
		steps_join_constant(&piece.steps, STEP_MULTIPLY, UINT64_MAX);
		steps_add(&piece.steps, STEP_COPY, 0, 0);
		steps_join_constant(&piece.steps, STEP_AND, ~(uint64_t)HIGHEST_ERRNO);
		steps_join_constant(&cleared, STEP_AND, 0);
		steps_choose(&piece.steps, &cleared, &kept);
	} else if (strstr(scope->title, "__errno_location")) {
		/* A hit calls that to find it. */
		return FAULT(compiler, FAULT_IS_LACKING, "leave it out", "%s sets no errno",
			     scope->title);
	}
	*operand = operand_at(scope, (Dwarf_Die){0}, location_of(piece));
	set_plan(operand, plan_plain_reading(&operand->value, TYPE_ERRNO));
	return true;
}

static bool begin_operand(struct compiler *compiler, struct operand *operand,
			  const struct term *term)
{
	struct value_scope *scope = compiler->scope;

	if (term->kind == TERM_NAME)
		return begin_with_name(compiler, operand, term);
	if (term->kind == TERM_RESULT)
		return begin_with_result(compiler, operand);
	if (term->kind == TERM_ERRNO)
		return begin_with_errno(compiler, operand);
	if (term->kind == TERM_ARGUMENT && (size_t)term->number >= scope->argument_count)
		return FAULT(compiler, FAULT_IS_LACKING,
			     "arg0 is the first; `rust_perf list -vv` shows what each probe has",
			     "%s has no arg%d", scope->title, (int)term->number);
	*operand = term->kind == TERM_ARGUMENT
			   ? operand_of_argument(scope, (size_t)term->number)
			   : operand_of_number(scope, steps_of_constant((uint64_t)term->number));
	return true;
}

static bool finish(struct compiler *compiler, struct operand *operand,
		   struct compiled_value *compiled)
{
	const char *title = compiler->scope->title;

	if (!read_operand_fully(compiler, operand))
		return false;

	struct reading_plan *plan = &operand->plan;
	struct steps steps = plan->value.form >= VALUE_SIZED_STRING
				     ? steps_of_pair(&plan->value.steps, &plan->length)
				     : plan->value.steps;

	plan->value.steps = (struct steps){0};
	if (operand->value.is_behind_pointer || plan->value.form >= VALUE_C_STRING)
		plan->value.steps = operand->first_poll;
	steps_append(&plan->value.steps, &operand->value.guards);
	steps_append(&plan->value.steps, &steps);
	plan->value.notation.options = operand->value.options;
	plan->value.notation.may_be_none = operand->value.may_be_none;
	if (operand->value.is_dropped && compiler->scope->is_inlined_poll)
		return FAULT(
			compiler, FAULT_IS_DROPPED,
			"use --cargo, which keeps it out of line, or put #[measure] on it with a label",
			"%s was inlined, so its parameters may lie anywhere as a poll begins",
			title);
	if (operand->value.is_dropped)
		return FAULT(compiler, FAULT_IS_DROPPED,
			     "use another value, or a build that is less optimised",
			     "the compiler has optimised it away in %s, or keeps it in parts",
			     title);
	if (!steps_fit(&plan->value.steps))
		return FAULT(compiler, FAULT_IS_MISFIT,
			     "use a value that lies behind fewer pointers",
			     "in %s, it takes more than %d steps to read", title, MAX_VALUE_STEPS);
	*compiled = TAKE_LEAVING(plan->value, (struct compiled_value){0});
	return true;
}

enum value_fault compile_value(struct value_scope *scope, const struct expression *expression,
			       struct compiled_value *compiled, struct error *err)
{
	struct compiler compiler = {scope, expression, .err = err};
	VEC(struct operand) stack = {0};
	bool is_sound = true;

	for (const struct term *term = expression->terms;
	     is_sound && term < expression->terms + expression->count; term++) {
		if (term->kind <= TERM_NUMBER)
			is_sound = begin_operand(&compiler, VEC_ADD(stack), term);
		else if (stack.count < 1U + (term->kind == TERM_SIZED_TEXT) || !stack.items)
			is_sound = FAULT(&compiler, FAULT_IS_MISFIT, "name a value first",
					 "%s applies to nothing", expression->text);
		else if (term->kind != TERM_SIZED_TEXT)
			is_sound = apply_term(&compiler, VEC_LAST(stack), term);
		else if ((is_sound = apply_sized_text(&compiler, VEC_LAST(stack) - 1,
						      VEC_LAST(stack))))
			stack.count--;
	}
	if (is_sound && stack.count > 0)
		finish(&compiler, stack.items, compiled);
	VEC_FOR (operand, stack)
		notation_free(&operand->plan.value.notation);
	VEC_FREE(stack);
	return compiler.fault;
}

static struct compiled_value compile_listed(struct compiler *compiler, struct operand operand)
{
	struct compiled_value compiled = {.form = VALUE_NUMBER};

	if (!compiler->fault && finish(compiler, &operand, &compiled))
		return compiled;
	notation_free(&operand.plan.value.notation);
	if (compiler->fault == FAULT_IS_MISFIT) {
		compiled.steps = steps_of_constant(0);
		compiled.notation.kind = NOTATION_OPAQUE;
	} else {
		steps_add(&compiled.steps, STEP_STOP, READ_FAILED, 0);
	}
	return compiled;
}

struct compiled_value compile_variable(struct value_scope *scope, struct variable *variable)
{
	return compile_listed(&(struct compiler){scope, .err = &(struct error){0}},
			      operand_of_variable(scope, variable));
}

struct compiled_value compile_parameter(struct value_scope *scope,
					const struct plain_parameter *parameter)
{
	return compile_listed(&(struct compiler){scope, .err = &(struct error){0}},
			      operand_of_parameter(scope, parameter));
}

struct compiled_value compile_result(struct value_scope *scope)
{
	struct compiler compiler = {scope, .err = &(struct error){0}};
	struct operand operand = {0};

	begin_with_result(&compiler, &operand);
	return compiler.fault == FAULT_IS_LACKING ? (struct compiled_value){0}
						  : compile_listed(&compiler, operand);
}
