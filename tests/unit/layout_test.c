/* Frames that are found by following code, judged by what the compiler wrote in libc's table. */
#include <dlfcn.h>
#include <dwarf.h>

#include "base/files.h"
#include "code/frame_rules.h"
#include "unit.h"

enum { STACK_WORDS = 1 << 14, STACK = 0x100000, FRAME = STACK + 0x8000, EVERY_NTH = 23 };

struct tally {
	size_t right;
	size_t wrong;
	size_t unfound;
};

/* Each word of the stack holds its own address, so a step tells where it has read. */
static void judge(struct frame_rules *rules, uint64_t counter, bool is_return_address,
		  const struct stack_memory *stack, struct tally *tally)
{
	struct unwind_state state = {.known = ALL_FRAME_REGISTERS};

	state.registers[FRAME_SP] = STACK;
	state.registers[FRAME_FP] = FRAME;
	/* A frame that the table finds by its frame pointer can be right in other terms too. */
	if (frame_rules_step(rules, counter - is_return_address, stack, &state) !=
		    STEPPED_TO_CALLER ||
	    state.registers[FRAME_PC] >= FRAME || state.registers[FRAME_PC] < STACK)
		return;

	struct frame_layout layout = frame_layout_ahead(rules->file, counter, is_return_address);

	if (!layout.return_slot.base || layout.is_doubtful)
		layout = frame_layout_behind(rules->file, counter);
	if (layout.return_slot.base != BASE_SP)
		tally->unfound++;
	else if (STACK + (uint64_t)layout.return_slot.offset == state.registers[FRAME_PC])
		tally->right++;
	else
		tally->wrong++;
}

static void frames_that_are_found_in_code_are_those_of_the_table(void **state)
{
	static uint64_t words[STACK_WORDS];
	struct stack_memory stack = {STACK, (const char *)words, sizeof(words)};
	struct tally tally = {0};
	struct error err;
	Dl_info libc;
	size_t count = 0;

	assert_true(dladdr(dlsym(RTLD_NEXT, "gnu_get_libc_version"), &libc));

	struct elf_file *file CLEANUP(elf_file_free) =
		elf_file_open(open_regular(libc.dli_fname), "libc", &err);
	struct frame_rules rules CLEANUP_IN_PLACE(frame_rules_free) = {.file = file};

	for (size_t i = 0; i < STACK_WORDS; i++)
		words[i] = STACK + i * sizeof(*words);
	frame_rules_function_at(&rules, 0);
	VEC_FOR (function, rules.functions) {
		size_t size = function->part.end - function->part.start;
		unsigned char *code CLEANUP(free) = allocate(size, 1);
		struct instruction next = {0};

		assert_true(elf_read_code(file, function->part.start, code, size));
		for (size_t at = 0; at < size; at += next.length ?: size) {
			next = follow_instruction(file->header.e_machine, code + at, size - at,
						  function->part.start + at,
						  &(struct stack_registers){0});
			if (next.length && !next.is_padding && count++ % EVERY_NTH == 0)
				judge(&rules,
				      next.address + (next.flow == FLOW_CALL ? next.length : 0),
				      next.flow == FLOW_CALL, &stack, &tally);
		}
	}
	if (file->header.e_machine == EM_X86_64)
		assert_in_range(tally.right, 2000, SIZE_MAX);
	assert_in_range(tally.wrong, 0, tally.right / 100);
}

RUN_TESTS(TEST(frames_that_are_found_in_code_are_those_of_the_table))
