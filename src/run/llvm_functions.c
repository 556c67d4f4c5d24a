#include "run/llvm_functions.h"

#include <string.h>

#include "base/text.h"

/* The ways between the blocks of one function. */
struct blocks {
	struct name_table labels;
	/* Each block's follow one another. */
	VEC(struct jump {
		uint32_t from;
		uint32_t to;
	}) jumps;
	uint32_t current;
};

static void blocks_free(struct blocks *blocks)
{
	name_table_free(&blocks->labels);
	VEC_FREE(blocks->jumps);
	*blocks = (struct blocks){0};
}

/* Takes away each block that nothing leads to. What is left then lies in or behind a loop. */
static bool blocks_have_loop(const struct blocks *blocks)
{
	size_t count = blocks->labels.texts.count;
	size_t *ways_in CLEANUP(free) = allocate(count + 1, sizeof(size_t));
	size_t *first_jumps CLEANUP(free) = allocate(count + 1, sizeof(size_t));
	VEC(uint32_t) taken CLEANUP_VEC = {0};

	for (size_t i = blocks->jumps.count; i-- > 0;) {
		ways_in[blocks->jumps.items[i].to]++;
		first_jumps[blocks->jumps.items[i].from] = i;
	}
	for (uint32_t block = 0; block < count; block++)
		if (!ways_in[block])
			*VEC_PUSH(taken) = block;
	for (size_t done = 0; done < taken.count; done++)
		for (size_t i = first_jumps[taken.items[done]];
		     i < blocks->jumps.count && blocks->jumps.items[i].from == taken.items[done];
		     i++)
			if (--ways_in[blocks->jumps.items[i].to] == 0)
				*VEC_PUSH(taken) = blocks->jumps.items[i].to;
	return taken.count < count;
}

/* A name may be in quotes, and then has none inside. */
static const char *end_of_name(const char *name)
{
	const char *quote = *name == '"' ? strchr(name + 1, '"') : NULL;

	return quote ? quote + 1 : name + strcspn(name, " ,:()]\n");
}

static uint32_t add_name(struct name_table *table, const char *name)
{
	size_t length = (size_t)(end_of_name(name) - name);
	size_t quotes = *name == '"' && length >= 2;
	char *text CLEANUP(free) = copy_bytes(name + quotes, length - 2 * quotes);

	return name_table_add(table, text);
}

static uint32_t add_function(struct llvm_module *module, const char *symbol)
{
	uint32_t number = add_name(&module->symbols, symbol);

	(void)VEC_REACH(module->functions, number);
	return number;
}

/* The `@` or `%` of the name that has arguments behind it. NULL for inline assembly. */
static const char *find_callee(const char *at)
{
	while (*(at += strcspn(at, "@%\"")) && *at != '"') {
		const char *end = end_of_name(at + 1);

		if (*end == '(')
			return at;
		at = end;
	}
	return NULL;
}

static void read_call(struct llvm_module *module, uint32_t caller, const char *line)
{
	const char *plain_call = strstr(line, " call ");
	const char *call = plain_call ?: strstr(line, " invoke ");
	const char *callee = call ? find_callee(call) : NULL;

	if (!callee || text_after(callee, "@llvm."))
		return;
	if (*callee == '%') {
		module->functions.items[caller].calls_by_pointer = true;
		return;
	}

	uint32_t number = add_function(module, callee + 1);
	struct llvm_function *function = &module->functions.items[caller];

	*VEC_ADD(function->callees) = number;
	/* An `invoke` has something left to drop, and so cannot become a jump. */
	function->is_recursive |= number == caller && plain_call;
	function->is_async_body |=
		!!strstr(name_text(&module->symbols, number), "async_fn_resumed");
}

static void read_instruction(struct llvm_module *module, uint32_t function, struct blocks *blocks,
			     const char *line)
{
	module->functions.items[function].instruction_count++;
	read_call(module, function, line);
	for (const char *at = line; (at = strstr(at, "label %"));) {
		at += strlen("label %");
		*VEC_PUSH(blocks->jumps) =
			(struct jump){blocks->current, add_name(&blocks->labels, at)};
	}
}

static uint32_t read_heading(struct llvm_module *module, const char *line, const char *attributes)
{
	const char *symbol = find_callee(line);
	uint32_t number = symbol ? add_function(module, symbol + 1) : NO_NAME;

	if (number == NO_NAME)
		return NO_NAME;

	struct llvm_function *function = &module->functions.items[number];

	function->is_defined = text_after(line, "define ");
	function->is_always_inlined = strstr(attributes, " alwaysinline");
	function->is_never_inlined = strstr(attributes, " noinline");
	function->never_returns = strstr(attributes, " noreturn");
	return function->is_defined ? number : NO_NAME;
}

void llvm_module_read(struct llvm_module *module, FILE *text)
{
	struct blocks blocks CLEANUP_IN_PLACE(blocks_free) = {0};
	char *attributes CLEANUP(free) = NULL;
	char *line CLEANUP(free) = NULL;
	uint32_t function = NO_NAME;

	for (size_t capacity = 0; getline(&line, &capacity, text) > 0;) {
		if (text_after(line, "; Function Attrs:")) {
			free(TAKE_LEAVING(attributes, copy_string(line)));
		} else if (text_after(line, "define ") || text_after(line, "declare ")) {
			function = read_heading(module, line, attributes ?: "");
			free(TAKE(attributes));
		} else if (function == NO_NAME || *line == ';' || *line == '\n') {
			continue;
		} else if (*line == ' ') {
			read_instruction(module, function, &blocks, line);
		} else if (*line != '}') {
			blocks.current = add_name(&blocks.labels, line);
		} else {
			module->functions.items[function].has_loop = blocks_have_loop(&blocks);
			blocks_free(&blocks);
			function = NO_NAME;
		}
	}
}

void llvm_module_free(struct llvm_module *module)
{
	VEC_FOR (function, module->functions)
		VEC_FREE(function->callees);
	VEC_FREE(module->functions);
	name_table_free(&module->symbols);
	*module = (struct llvm_module){0};
}

bool llvm_function_is_trivial(struct llvm_module *module, uint32_t number)
{
	enum { MOST_INSTRUCTIONS = 200 };
	struct llvm_function *function = &module->functions.items[number];

	if (function->judgement != NOT_JUDGED)
		return function->judgement == JUDGED_TRIVIAL;
	/* That also answers a callee which leads back here. */
	function->judgement = JUDGED_NOT_TRIVIAL;
	if (!function->is_defined || function->is_never_inlined || function->has_loop ||
	    function->calls_by_pointer || function->instruction_count > MOST_INSTRUCTIONS)
		return false;
	VEC_FOR (callee, function->callees)
		if (!module->functions.items[*callee].never_returns &&
		    !llvm_function_is_trivial(module, *callee))
			return false;
	function->judgement = JUDGED_TRIVIAL;
	return true;
}
