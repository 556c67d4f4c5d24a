#include "unit.h"

#include <elf.h>

#include "code/operand.h"

enum { SITE = 0x1000, SYMBOL = 0x5010, NONE = NO_REGISTER };

static bool find_symbol(const void *symbols, const char *name, uint64_t *address)
{
	*address = SYMBOL;
	return strcmp(name, "sym") == 0 || strcmp(name, ".LANCHOR0") == 0;
}

static struct arg_spec parse(int machine, const char *operand)
{
	return operand_parse(operand, &(struct operand_context){machine, SITE, find_symbol, NULL});
}

static void each_form_gives_its_recipe(void **state)
{
	static const struct {
		int machine;
		const char *operand;
		struct arg_spec arg;
	} cases[] = {
		{EM_X86_64, "1@%r14b", {0, ARG_REGISTER, X86_R14, NONE, 0, 1, false, false, 0}},
		{EM_X86_64, "%rdi", {0, ARG_REGISTER, X86_RDI, NONE, 0, 8, false, false, 0}},
		{EM_X86_64, "-16@%rax", {0, ARG_REGISTER, X86_RAX, NONE, 0, 8, true, false, true}},
		{EM_X86_64, "8@$0x10", {16, ARG_CONSTANT, NONE, NONE, 0, 8, false, false, 0}},
		{EM_X86_64, "8f@-24(%rbp)", {-24, ARG_MEMORY, X86_RBP, NONE, 0, 8, false, true, 0}},
		{EM_X86_64,
		 "1@-96(%rbp,%rax,8)",
		 {-96, ARG_MEMORY, X86_RBP, X86_RAX, 3, 1, false, false, 0}},
		{EM_X86_64,
		 "-2@(%rax,%rdx)",
		 {0, ARG_MEMORY, X86_RAX, X86_RDX, 0, 2, true, false, 0}},
		{EM_X86_64,
		 "4@sym-4(%rip)",
		 {SYMBOL - 4 - SITE, ARG_MEMORY, X86_RIP, NONE, 0, 4, false, false, 0}},
		{EM_AARCH64, "8@x0", {0, ARG_REGISTER, 0, NONE, 0, 8, false, false, 0}},
		{EM_AARCH64, "-8@w30", {0, ARG_REGISTER, 30, NONE, 0, 4, true, false, 0}},
		{EM_AARCH64, "8@xzr", {0, ARG_REGISTER, NONE, NONE, 0, 8, false, false, 0}},
		{EM_AARCH64, "-4@-5", {-5, ARG_CONSTANT, NONE, NONE, 0, 4, true, false, 0}},
		{EM_AARCH64, "8@[x1]", {0, ARG_MEMORY, 1, NONE, 0, 8, false, false, 0}},
		{EM_AARCH64,
		 "8@[sp, 128]",
		 {128, ARG_MEMORY, ARM64_SP, NONE, 0, 8, false, false, 0}},
		{EM_AARCH64, "8@[x29, #-8]", {-8, ARG_MEMORY, 29, NONE, 0, 8, false, false, 0}},
		{EM_AARCH64, "8@[x0, x1, lsl 3]", {0, ARG_MEMORY, 0, 1, 3, 8, false, false, 0}},
		{EM_AARCH64,
		 "4@[x21, #:lo12:.LANCHOR0+4]",
		 {0x14, ARG_MEMORY, 21, NONE, 0, 4, false, false, 0}},
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		struct arg_spec arg = parse(cases[i].machine, cases[i].operand);

		assert_memory_equal(&arg, &cases[i].arg, sizeof(arg));
	}
}

static void what_is_not_certain_is_unreadable(void **state)
{
	static const char *const x86[] = {"8f@%xmm0",
					  "16f@%rax",
					  "8@8(%rip)",
					  "8@%fs:40",
					  "4@(%eax)",
					  "-1@unknown(%rip)",
					  "8@(%rax,%rdx,3)",
					  "8@sym+sym(%rip)",
					  "8@%rax,",
					  "8@",
					  ""};
	static const char *const arm64[] = {"8@v0", "8@x31", "8@[x21, #:lo12:.LANCHOR2]",
					    "8@[x0, w1, sxtw 2]", "8@[sp, 16"};

	for (size_t i = 0; i < COUNT_OF(x86); i++)
		assert_int_equal(parse(EM_X86_64, x86[i]).kind, ARG_UNREADABLE);
	for (size_t i = 0; i < COUNT_OF(arm64); i++)
		assert_int_equal(parse(EM_AARCH64, arm64[i]).kind, ARG_UNREADABLE);
}

static void spaces_inside_brackets_do_not_split(void **state)
{
	string_list operands CLEANUP_IN_PLACE(string_list_free) = {0};

	operands_split(" 8@[sp, 16]  -4@x1 8@(%rax, %rdi)", &operands);
	assert_int_equal(operands.count, 3);
	assert_string_equal(operands.items[0], "8@[sp, 16]");
	assert_string_equal(operands.items[2], "8@(%rax, %rdi)");
}

/* An engine indexes the saved registers with these numbers. */
static void any_text_gives_a_recipe_that_is_safe_to_follow(void **state)
{
	static const char *const pieces[] = {"8@",  "-1@",
					     "4f@", "%rax",
					     "%ah", "x9",
					     "x99", "sp",
					     "(",   ")",
					     "[",   "]",
					     ",",   "$",
					     "#",   "-",
					     "+",   "8",
					     "lsl", "sym",
					     " ",   "99999999999999999999",
					     NULL};
	uint64_t seed = 3;
	int readable = 0;

	for (int i = 0; i < 50000; i++) {
		char *operand CLEANUP(free) = random_text(&seed, pieces, 7);
		struct arg_spec arg = parse(i % 2 ? EM_X86_64 : EM_AARCH64, operand);

		if (arg.kind == ARG_UNREADABLE)
			continue;
		readable++;
		assert_true(arg.base == NONE || arg.base <= (i % 2 ? X86_RSP : ARM64_SP));
		assert_true(arg.index == NONE || arg.index <= (i % 2 ? X86_RSP : ARM64_SP));
		assert_in_range(arg.size_bytes, 1, 8);
		assert_in_range(arg.shift, 0, 8);
	}
	assert_true(readable > 500);
}

RUN_TESTS(TEST(each_form_gives_its_recipe), TEST(what_is_not_certain_is_unreadable),
	  TEST(spaces_inside_brackets_do_not_split),
	  TEST(any_text_gives_a_recipe_that_is_safe_to_follow))
