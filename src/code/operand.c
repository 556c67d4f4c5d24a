#include "code/operand.h"

#include <ctype.h>
#include <elf.h>
#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"

struct parser {
	const char *at;
	const struct operand_context *context;
};

struct machine_register {
	uint8_t number;
	uint8_t size_bytes;
	uint8_t shift;
};

/* A sum of numbers and at most one symbol. */
struct expression {
	uint64_t value;
	bool has_symbol;
};

/* The names for 8, 4, 2 and 1 bytes, then for the second byte. */
static const struct {
	uint8_t number;
	const char *names[5];
} x86_registers[] = {
	{X86_RAX, {"rax", "eax", "ax", "al", "ah"}}, {X86_RBX, {"rbx", "ebx", "bx", "bl", "bh"}},
	{X86_RCX, {"rcx", "ecx", "cx", "cl", "ch"}}, {X86_RDX, {"rdx", "edx", "dx", "dl", "dh"}},
	{X86_RSI, {"rsi", "esi", "si", "sil"}},	     {X86_RDI, {"rdi", "edi", "di", "dil"}},
	{X86_RBP, {"rbp", "ebp", "bp", "bpl"}},	     {X86_RSP, {"rsp", "esp", "sp", "spl"}},
	{X86_R8, {"r8", "r8d", "r8w", "r8b"}},	     {X86_R9, {"r9", "r9d", "r9w", "r9b"}},
	{X86_R10, {"r10", "r10d", "r10w", "r10b"}},  {X86_R11, {"r11", "r11d", "r11w", "r11b"}},
	{X86_R12, {"r12", "r12d", "r12w", "r12b"}},  {X86_R13, {"r13", "r13d", "r13w", "r13b"}},
	{X86_R14, {"r14", "r14d", "r14w", "r14b"}},  {X86_R15, {"r15", "r15d", "r15w", "r15b"}},
};

void operands_split(const char *arguments, string_list *operands)
{
	for (const char *at = arguments; *(at += strspn(at, " "));) {
		const char *start = at;

		for (int depth = 0; *at && (*at != ' ' || depth > 0); at++)
			depth += (*at == '[' || *at == '(') - (*at == ']' || *at == ')');
		*VEC_ADD(*operands) = copy_bytes(start, (size_t)(at - start));
	}
}

static bool accept(struct parser *parser, const char *token)
{
	return text_accept(&parser->at, token);
}

static char *take_word(struct parser *parser)
{
	const char *start = parser->at += strspn(parser->at, " ");

	while (isalnum((unsigned char)*parser->at) || (*parser->at && strchr("_.$", *parser->at)))
		parser->at++;
	return copy_bytes(start, (size_t)(parser->at - start));
}

static bool parse_number(const char *word, uint64_t *number)
{
	char *end;

	errno = 0;
	*number = strtoull(word, &end, 0);
	return isdigit((unsigned char)*word) && !*end && errno == 0;
}

static bool take_expression(struct parser *parser, struct expression *sum)
{
	const struct operand_context *context = parser->context;
	bool is_negative = accept(parser, "-");

	*sum = (struct expression){0};
	do {
		char *word CLEANUP(free) = take_word(parser);
		uint64_t term;

		if (!parse_number(word, &term)) {
			if (is_negative || sum->has_symbol ||
			    !context->find_symbol(context->symbols, word, &term))
				return false;
			sum->has_symbol = true;
		}
		sum->value += is_negative ? -term : term;
		is_negative = accept(parser, "-");
	} while (is_negative || accept(parser, "+"));
	return true;
}

static bool find_x86_register(const char *name, struct machine_register *found)
{
	for (size_t i = 0; i < COUNT_OF(x86_registers); i++) {
		for (uint8_t form = 0; form < 5 && x86_registers[i].names[form]; form++) {
			if (strcmp(name, x86_registers[i].names[form]) != 0)
				continue;
			*found = (struct machine_register){x86_registers[i].number,
							   8 >> MIN(form, 3), form == 4 ? 8 : 0};
			return true;
		}
	}
	return false;
}

static bool find_arm64_register(const char *name, struct machine_register *found)
{
	uint64_t number = ARM64_SP;

	if (strcmp(name, "sp") != 0) {
		if (*name != 'x' && *name != 'w')
			return false;
		if (strcmp(name + 1, "zr") == 0)
			number = NO_REGISTER;
		else if (!parse_number(name + 1, &number) || number > ARM64_X30)
			return false;
	}
	*found = (struct machine_register){(uint8_t)number, *name == 'w' ? 4 : 8, 0};
	return true;
}

/* Consumes nothing unless a register comes next. */
static bool take_register(struct parser *parser, struct machine_register *found)
{
	struct parser ahead = *parser;
	bool is_x86 = parser->context->machine == EM_X86_64;

	if (is_x86 && !accept(&ahead, "%"))
		return false;

	char *name CLEANUP(free) = take_word(&ahead);

	if (!(is_x86 ? find_x86_register(name, found) : find_arm64_register(name, found)))
		return false;
	*parser = ahead;
	return true;
}

static bool take_address_register(struct parser *parser, uint8_t *number)
{
	struct machine_register found;
	struct parser ahead = *parser;

	if (!take_register(&ahead, &found) || found.size_bytes != 8)
		return false;
	*parser = ahead;
	*number = found.number;
	return true;
}

static bool take_constant(struct parser *parser, struct arg_spec *arg)
{
	struct expression constant;

	if (!take_expression(parser, &constant))
		return false;
	arg->kind = ARG_CONSTANT;
	arg->offset = (int64_t)constant.value;
	return true;
}

/* What follows the parenthesis in `(base, index, scale)`. */
static bool take_x86_registers(struct parser *parser, struct arg_spec *arg)
{
	static const char *const scales[] = {"1", "2", "4", "8"};

	take_address_register(parser, &arg->base);
	if (accept(parser, ",") && !take_address_register(parser, &arg->index))
		return false;
	if (accept(parser, ","))
		while (arg->shift < COUNT_OF(scales) && !accept(parser, scales[arg->shift]))
			arg->shift++;
	return arg->shift < COUNT_OF(scales) && accept(parser, ")");
}

static bool take_x86_memory(struct parser *parser, struct arg_spec *arg)
{
	struct expression displacement = {0};

	if (*parser->at != '(' && !take_expression(parser, &displacement))
		return false;
	arg->kind = ARG_MEMORY;
	arg->offset = (int64_t)displacement.value;
	if (accept(parser, "(%rip)")) {
		arg->base = X86_RIP;
		arg->offset = (int64_t)(displacement.value - parser->context->site_address);
		return displacement.has_symbol;
	}
	/* Any other use of a symbol is absolute, which only a file at a fixed address can have. */
	return accept(parser, "(") ? take_x86_registers(parser, arg) : displacement.has_symbol;
}

/* What follows the bracket in `[base]`, `[base, 16]` or `[base, index, lsl 3]`. */
static bool take_arm64_memory(struct parser *parser, struct arg_spec *arg)
{
	struct expression number = {0};

	arg->kind = ARG_MEMORY;
	if (!take_address_register(parser, &arg->base))
		return false;
	if (!accept(parser, ","))
		return accept(parser, "]");

	bool is_indexed = take_address_register(parser, &arg->index);

	if (is_indexed && !(accept(parser, ",") && accept(parser, "lsl")))
		return accept(parser, "]");
	accept(parser, "#");

	bool is_page_offset = accept(parser, ":lo12:");

	if (!take_expression(parser, &number) || number.has_symbol != is_page_offset)
		return false;
	if (is_indexed)
		arg->shift = (uint8_t)MIN(number.value, 64);
	else
		arg->offset = (int64_t)(is_page_offset ? number.value & 0xfff : number.value);
	return arg->shift <= 4 && accept(parser, "]");
}

static bool take_location(struct parser *parser, struct arg_spec *arg)
{
	struct machine_register found;

	if (take_register(parser, &found)) {
		arg->kind = ARG_REGISTER;
		arg->base = found.number;
		arg->shift = found.shift;
		arg->size_bytes = MIN(arg->size_bytes, found.size_bytes);
		return true;
	}
	if (parser->context->machine == EM_X86_64)
		return accept(parser, "$") ? take_constant(parser, arg)
					   : take_x86_memory(parser, arg);
	if (accept(parser, "["))
		return take_arm64_memory(parser, arg);
	accept(parser, "#");
	/* A bare word here is a vector register, never a symbol. */
	return (isdigit((unsigned char)*parser->at) || *parser->at == '-') &&
	       take_constant(parser, arg);
}

static bool take_size(struct parser *parser, struct arg_spec *arg)
{
	static const char *const sizes[] = {"1", "2", "4", "8"};

	arg->is_signed = accept(parser, "-");
	arg->is_cut = accept(parser, "16@");
	for (size_t i = 0; i < COUNT_OF(sizes) && !arg->is_cut; i++) {
		if (accept(parser, sizes[i])) {
			arg->size_bytes = (uint8_t)(1 << i);
			arg->is_float = accept(parser, "f");
			return accept(parser, "@") && (!arg->is_float || arg->size_bytes >= 4);
		}
	}
	return arg->is_cut;
}

struct arg_spec operand_parse(const char *operand, const struct operand_context *context)
{
	struct parser parser = {operand, context};
	struct arg_spec arg = {.base = NO_REGISTER, .index = NO_REGISTER, .size_bytes = 8};
	bool is_known_machine = context->machine == EM_X86_64 || context->machine == EM_AARCH64;

	/* The oldest notes give no size. */
	if (is_known_machine && (!strchr(operand, '@') || take_size(&parser, &arg)) &&
	    take_location(&parser, &arg) && !*parser.at)
		return arg;
	return (struct arg_spec){.kind = ARG_UNREADABLE};
}
