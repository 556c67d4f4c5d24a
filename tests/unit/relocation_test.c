/*
 * Random functions are run as they are, then patched and run again on the same random registers.
 * All that they leave behind must be the same, and each hook must have run when it should.
 */
#include "unit.h"

#include <Zydis/Zydis.h>
#include <sys/mman.h>
#include <unistd.h>

#include "code/exits.h"
#include "code/patch_builder.h"
#include "engine/inproc/hook_requests.h"

#ifdef __x86_64__

/* Addresses in the file, which is loaded whole at the start of one mapping. */
enum { CODE_AT = 0x1000, DATA_AT = 0x2000, AREA_AT = 0x3000, MAPPED_BYTES = 0x10000 };
enum { FUNCTION_AT = CODE_AT + 16, MOST_BLOCKS = 12, FUNCTIONS = 4000, RUNS = 12 };

struct machine_state {
	/* rax, rcx, rdx, rbx, rsi, rdi, r8 and r9; then a count of probes, and what ends loops. */
	uint64_t integers[10];
	uint64_t flags;
	uint64_t vectors[4];
};

__attribute__((used)) static struct machine_state machine_state;
__attribute__((used)) static uint64_t hook_counts[PLACE_LOOP];

void run_on_machine_state(const void *function);
void count_entry(void);
void count_exit(void);
void count_probe(void);

/* clang-format off */
#define EACH_INTEGER(instruction) \
	".set at, 0\n.irp name, rax, rcx, rdx, rbx, rsi, rdi, r8, r9, r14, r15\n" instruction "\n.set at, at + 8\n.endr\n"

__asm__(".text\nrun_on_machine_state:\n"
	"push %rbx; push %r14; push %r15; mov %rdi, %r11\n"
	EACH_INTEGER("mov machine_state + at(%rip), %\\name")
	"movups machine_state + 88(%rip), %xmm0; movups machine_state + 104(%rip), %xmm1\n"
	"push machine_state + 80(%rip); popf\n"
	"call *%r11\n"
	"pushf; pop machine_state + 80(%rip)\n"
	"movups %xmm0, machine_state + 88(%rip); movups %xmm1, machine_state + 104(%rip)\n"
	EACH_INTEGER("mov %\\name, machine_state + at(%rip)")
	"pop %r15; pop %r14; pop %rbx; ret\n"
	/* They change the flags, and a good part of the stack below them. */
	"count_probe: incq hook_counts + 8(%rip); jmp 1f\n"
	"count_entry: incq hook_counts + 16(%rip); jmp 1f\n"
	"count_exit: incq hook_counts + 24(%rip)\n"
	"1: movq $-1, -8(%rsp); movq $-1, -64(%rsp); movq $-1, 8(%rsp); movq $-1, 120(%rsp); ret\n");
/* clang-format on */

_Static_assert(PLACE_NOTED_NO_OP == 1 && PLACE_ENTRY == 2 && PLACE_EXIT == 3, "the counters above");

struct program {
	unsigned char file[AREA_AT];
	size_t end;
	uint64_t *seed;
	size_t block_starts[MOST_BLOCKS];
	VEC(struct jump {
		size_t end;
		size_t distance_bytes;
		size_t block;
	}) jumps;
	address_list probes;
};

static void put(struct program *program, const char *bytes, size_t size)
{
	memcpy(program->file + program->end, bytes, size);
	program->end += size;
}

#define PUT(program, literal) put(program, literal, sizeof(literal) - 1)

static void put_distance(struct program *program, uint64_t target, size_t following)
{
	int32_t distance = (int32_t)(target - program->end - sizeof(distance) - following);

	put(program, (const char *)&distance, sizeof(distance));
}

static void put_instruction(struct program *program)
{
	/* None leaves a flag undefined. The last ones use the red zone. */
	static const char *const plain[] = {
		"\x01\xc8",
		"\x48\x11\xd3",
		"\x48\x19\xf7",
		"\x49\x29\xc0",
		"\x48\x83\xc1\x7b",
		"\x39\xda",
		"\x91",
		"\xf5",
		"\x0f\x90\xc2",
		"\x0f\x9a\xc1",
		"\x48\x0f\x4c\xc6",
		"\x9f",
		"\x66\x0f\xd4\xc1",
		"\x66\x48\x0f\x6e\xcb",
		"\x90",
		"\x53\x5e",
		"\x48\x89\x44\x24\x80\x48\xff\xc7\x4c\x03\x4c\x24\x80",
		"\x48\x89\x54\x24\xf8\x48\x8b\x74\x24\xf8",
	};
	uint64_t kind = random_below(program->seed, COUNT_OF(plain) + 8);
	uint64_t data = DATA_AT + 8 * random_below(program->seed, 4);

	if (kind < COUNT_OF(plain)) {
		put(program, plain[kind], strlen(plain[kind]));
		return;
	}
	switch (kind - COUNT_OF(plain)) {
	case 0: /* add %rbx, DATA */
		PUT(program, "\x48\x01\x1d");
		put_distance(program, data, 0);
		break;
	case 1: /* adcq $5, DATA */
		PUT(program, "\x48\x83\x15");
		put_distance(program, data, 1);
		PUT(program, "\x05");
		break;
	case 2: /* lea DATA, %r8 */
		PUT(program, "\x4c\x8d\x05");
		put_distance(program, data, 0);
		break;
	case 3:
	case 4:
		PUT(program, "\xe8");
		put_distance(program, CODE_AT, 0);
		break;
	case 5: /* A probe, with the red zone in use, and lea 1(%r14), %r14 to count it. */
		PUT(program, "\x48\x89\x4c\x24\xf0");
		*VEC_ADD(program->probes) = program->end;
		PUT(program, "\x90\x48\x8b\x54\x24\xf0\x4d\x8d\x76\x01");
		break;
	case 6:
		*VEC_ADD(program->probes) = program->end;
		PUT(program, "\x90\xe8");
		put_distance(program, CODE_AT, 0);
		PUT(program, "\x4d\x8d\x76\x01");
		break;
	default:
		PUT(program, "\x4d\x8d\x76\x01");
		*VEC_ADD(program->probes) = program->end;
		PUT(program, "\x90");
	}
}

static void put_jump(struct program *program, int condition, size_t block, bool is_short)
{
	const char opcodes[] = {0x0f, (char)(0x80 + condition), (char)(0x70 + condition)};

	if (condition < 0)
		put(program, is_short ? "\xeb" : "\xe9", 1);
	else
		put(program, opcodes + 2 * is_short, 2 - is_short);
	program->end += is_short ? 1 : 4;
	*VEC_ADD(program->jumps) = (struct jump){program->end, is_short ? 1 : 4, block};
}

static void put_block_end(struct program *program, size_t block, size_t count)
{
	enum { GREATER = 15 };
	size_t later = block + 1 + random_below(program->seed, count - block - 1);
	uint64_t kind = random_below(program->seed, 8);
	bool is_short = random_below(program->seed, 4) > 0;

	if (kind == 0) {
		PUT(program, "\xc3");
	} else if (kind == 1) {
		PUT(program, "\x49\xff\xcf"); /* dec %r15 */
		put_jump(program, GREATER, random_below(program->seed, block + 1), is_short);
	} else if (kind < 7) {
		put_jump(program, kind == 2 ? -1 : (int)random_below(program->seed, 16), later,
			 is_short);
	}
	if ((kind == 0 || kind == 2) && random_below(program->seed, 3) == 0)
		put(program, "\xcc\xcc\xcc\xcc\xcc\xcc\xcc", random_below(program->seed, 8));
}

/* False if a short jump does not reach. */
static bool put_function(struct program *program)
{
	size_t count = 1 + random_below(program->seed, MOST_BLOCKS);

	memset(program->file + CODE_AT, 0xcc, DATA_AT - CODE_AT);
	program->end = CODE_AT;
	PUT(program, "\x48\x83\xd0\x03\xc3"); /* adc $3, %rax; ret */
	program->end = FUNCTION_AT;
	for (size_t block = 0; block < count; block++) {
		program->block_starts[block] = program->end;
		for (uint64_t left = random_below(program->seed, 4); left > 0; left--)
			put_instruction(program);
		if (block + 1 < count)
			put_block_end(program, block, count);
	}
	PUT(program, "\xc3");
	VEC_FOR (jump, program->jumps) {
		int32_t distance = (int32_t)(program->block_starts[jump->block] - jump->end);

		if (jump->distance_bytes == 1 && distance != (int8_t)distance)
			return false;
		memcpy(program->file + jump->end - jump->distance_bytes, &distance,
		       jump->distance_bytes);
	}
	return true;
}

static struct elf_file *open_as_file(struct program *program)
{
	size_t code_end = program->end + random_below(program->seed, 6);
	const struct {
		Elf64_Ehdr file;
		Elf64_Shdr sections[3];
	} headers = {
		{.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
		 .e_type = ET_DYN,
		 .e_machine = EM_X86_64,
		 .e_version = EV_CURRENT,
		 .e_shoff = sizeof(Elf64_Ehdr),
		 .e_shentsize = sizeof(Elf64_Shdr),
		 .e_shnum = 3},
		{{0},
		 {0, SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, CODE_AT, CODE_AT, code_end - CODE_AT,
		  0, 0, 1, 0},
		 {0, SHT_PROGBITS, SHF_ALLOC | SHF_WRITE, DATA_AT, DATA_AT, 32, 0, 0, 1, 0}},
	};
	int fd = memfd_create("function", MFD_CLOEXEC);
	struct error err;

	memcpy(program->file, &headers, sizeof(headers));
	assert_int_equal(write(fd, program->file, sizeof(program->file)), sizeof(program->file));
	return elf_file_open(fd, "function", &err);
}

static struct hook *add_hook(struct patch_builder *builder, const struct hook_request *request)
{
	struct hook *hook = patch_builder_hook_room(builder, sizeof(*hook));

	hook->handler = request->place == PLACE_ENTRY  ? count_entry
			: request->place == PLACE_EXIT ? count_exit
						       : count_probe;
	return hook;
}

/* As the agent does. */
static void apply(const struct patch_builder *builder, unsigned char *memory)
{
	unsigned char *area = memory + AREA_AT;

	memcpy(area, builder->writer.code.items, builder->writer.code.count);
	memcpy(area + builder->header.hooks_offset, builder->hooks.items, builder->hooks.count);
	VEC_FOR (fixup, builder->writer.fixups)
		lengthen_jump(false, area + *fixup, (uint64_t)-AREA_AT);
	VEC_FOR (edit, builder->edits) {
		uint64_t distance_at = edit->address + edit->size - sizeof(int32_t);

		memcpy(memory + edit->address, edit->after, edit->size);
		if (edit->stub != NO_STUB)
			aim_jump(false, memory + distance_at, distance_at, AREA_AT + edit->stub);
	}
}

struct outcome {
	struct machine_state state;
	uint64_t data[4];
};

static struct outcome run(unsigned char *memory, uint64_t seed)
{
	enum { STATUS_FLAGS = 0x8d5 };
	struct outcome outcome;

	for (size_t i = 0; i < sizeof(outcome) / sizeof(uint64_t); i++)
		memcpy((char *)&outcome + i * sizeof(uint64_t), &(uint64_t){random_next(&seed)},
		       sizeof(uint64_t));
	outcome.state.flags &= STATUS_FLAGS;
	outcome.state.integers[8] = 0;
	outcome.state.integers[9] %= 5;
	machine_state = outcome.state;
	memcpy(memory + DATA_AT, outcome.data, sizeof(outcome.data));
	memset(hook_counts, 0, sizeof(hook_counts));
	run_on_machine_state(memory + FUNCTION_AT);
	outcome.state = machine_state;
	memcpy(outcome.data, memory + DATA_AT, sizeof(outcome.data));
	return outcome;
}

/* What the functions have needed between them. */
struct tally {
	size_t patched;
	size_t short_doors;
	size_t aimed_calls;
	size_t aimed_jumps;
};

static void compare_runs(const struct program *program, const struct patch_builder *builder,
			 unsigned char *memory, struct tally *tally)
{
	struct outcome plain[RUNS];
	uint64_t first_seed = random_next(program->seed);

	memcpy(memory, program->file, sizeof(program->file));
	for (size_t i = 0; i < RUNS; i++)
		plain[i] = run(memory, first_seed + i);
	apply(builder, memory);
	for (size_t i = 0; i < RUNS; i++) {
		struct outcome patched = run(memory, first_seed + i);

		assert_memory_equal(&patched, &plain[i], sizeof(patched));
		assert_int_equal(hook_counts[PLACE_ENTRY], !builder->obstacles.items[0]);
		assert_int_equal(hook_counts[PLACE_EXIT], !builder->obstacles.items[0]);
		assert_int_equal(hook_counts[PLACE_NOTED_NO_OP],
				 builder->obstacles.items[1] ? 0 : patched.state.integers[8]);
	}
	tally->patched += !builder->obstacles.items[0];
	VEC_FOR (edit, builder->edits) {
		tally->short_doors += edit->size == 2;
		tally->aimed_jumps += edit->size == 4;
		tally->aimed_calls += edit->after[0] == 0xe8;
	}
}

static void check_function(struct program *program, unsigned char *memory, struct tally *tally)
{
	struct elf_file *file CLEANUP(elf_file_free) = open_as_file(program);
	struct symbol both[] = {
		{.start = CODE_AT, .end = CODE_AT + 5, .raw = "", .has_size = true},
		{.start = FUNCTION_AT, .end = program->end, .raw = "", .has_size = true}};
	const symbol_table symbols = {both, 2, 2};
	struct code_map map CLEANUP_IN_PLACE(code_map_free);
	struct patch_builder builder CLEANUP_IN_PLACE(patch_builder_free) = {
		.file = file, .map = &map, .add_hook = add_hook};
	function_points points = {0};

	code_map_open(&map, file, &symbols);
	*VEC_ADD(builder.obstacles) = find_function_points(&map, FUNCTION_AT, &points);
	*VEC_ADD(builder.obstacles) = NULL;
	VEC_FOR (point, points)
		request_function_hooks(&builder,
				       (struct hook_request){point->address,
							     VEC_LAST(points)->address, .group = 0},
				       &point->step);
	VEC_FREE(points);
	VEC_FOR (probe, program->probes) {
		*int_map_place(&builder.noted, *probe) = 1;
		*VEC_ADD(builder.requests) = (struct hook_request){*probe, .group = 1, .number = 1,
								   .place = PLACE_NOTED_NO_OP};
	}
	patch_builder_build(&builder);
	if (builder.edits.count > 0)
		compare_runs(program, &builder, memory, tally);
}

static void moved_instructions_do_what_the_original_ones_did(void **state)
{
	unsigned char *memory = mmap(NULL, MAPPED_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC,
				     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct tally tally = {0};
	uint64_t seed = 15;

	for (int i = 0; i < FUNCTIONS; i++) {
		struct program *program CLEANUP(free) = NEW(struct program);

		program->seed = &seed;
		if (put_function(program))
			check_function(program, memory, &tally);
		VEC_FREE(program->jumps);
		VEC_FREE(program->probes);
	}
	munmap(memory, MAPPED_BYTES);
	assert_true(tally.patched > FUNCTIONS / 4);
	assert_true(tally.short_doors > 50 && tally.aimed_calls > 50 && tally.aimed_jumps > 10);
}

/* Each is asked for twice, so that the second answer is a remembered one. */
static void random_instructions_have_the_lengths_that_zydis_gives(void **state)
{
	ZydisDecoder decoder;

	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	for (uint64_t i = 0; i < 200000; i++) {
		uint64_t seed = i / 2;
		uint64_t bytes[] = {random_next(&seed), random_next(&seed)};
		size_t size = 1 + random_below(&seed, sizeof(bytes));
		instruction_outline outlines[sizeof(bytes) + 1];
		ZydisDecodedInstruction decoded;

		outline_code(EM_X86_64, (const unsigned char *)bytes, size, outlines);
		if (!ZYAN_SUCCESS(
			    ZydisDecoderDecodeInstruction(&decoder, NULL, bytes, size, &decoded)))
			decoded.length = 0;
		assert_int_equal(outline_length(*outlines), decoded.length);
	}
}

RUN_TESTS(TEST(moved_instructions_do_what_the_original_ones_did),
	  TEST(random_instructions_have_the_lengths_that_zydis_gives))

#else

static void an_address_is_made_as_the_processor_would(void **state)
{
	uint64_t made;
	const uint32_t *instruction;

	__asm__("1: adrp %0, . + 0x5000; adr %1, 1b" : "=r"(made), "=r"(instruction));
	assert_int_equal(arm64_adr_target(*instruction, (uintptr_t)instruction), made);
}

RUN_TESTS(TEST(an_address_is_made_as_the_processor_would))

#endif
