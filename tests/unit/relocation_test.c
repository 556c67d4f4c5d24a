/*
 * Random functions are run as they are, then patched and run again on the same random registers.
 * All that they leave behind must be the same, and each hook must have run when it should.
 */
#include "unit.h"

#include <Zydis/Zydis.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "code/exits.h"
#include "code/patch_builder.h"

#ifdef __x86_64__

/* Addresses in the file, which is loaded whole at the start of one mapping. */
enum { CODE_AT = 0x1000, DATA_AT = 0x2000, AREA_AT = 0x3000 };
enum {
	HELPER_BYTES = 12,
	FUNCTION_AT = CODE_AT + 16,
	MOST_BLOCKS = 12,
	FUNCTIONS = 6000,
	RUNS = 12
};
/* Relays may lie this far to either side. */
#define RELAY_ROOM_BYTES (1UL << 31)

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
void count_before(void);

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
	"count_before: incq hook_counts + 24(%rip); jmp 1f\n"
	"count_exit: incq hook_counts + 32(%rip)\n"
	"1: movq $-1, -8(%rsp); movq $-1, -64(%rsp); movq $-1, 8(%rsp); movq $-1, 120(%rsp); ret\n");
/* clang-format on */

_Static_assert(PLACE_NOTED_NO_OP == 1 && PLACE_ENTRY == 2 && PLACE_BEFORE == 3 && PLACE_EXIT == 4,
	       "the counters above");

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
	/* Each is a lea that counts its own runs in %r14, as a probe's is. */
	address_list counters;
	/* The end of the function, and of a neighbour that follows it with no padding. */
	size_t function_end;
	/* As where a jump computes its target: no window has more than one instruction. */
	bool has_only_targets;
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
	uint64_t kind = random_below(program->seed, COUNT_OF(plain) + 11);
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
	case 7: /* lea 0x100000(%r14), %r14 */
		*VEC_ADD(program->counters) = program->end;
		PUT(program, "\x4d\x8d\xb6\0\0\x10\0");
		break;
	case 8: /* call *HELPER */
		PUT(program, "\xff\x15");
		put_distance(program, DATA_AT + 32, 0);
		break;
	case 9: /* lea CODE_AT, %r11; call *%r11 */
		PUT(program, "\x4c\x8d\x1d");
		put_distance(program, CODE_AT, 0);
		PUT(program, "\x41\xff\xd3");
		break;
	default:
		PUT(program, "\x4d\x8d\x76\x01");
		*VEC_ADD(program->probes) = program->end;
		PUT(program, "\x90");
	}
}

static void put_branch(struct program *program, int condition, size_t block, bool is_short)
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
		put_branch(program, GREATER, random_below(program->seed, block + 1), is_short);
	} else if (kind < 7) {
		put_branch(program, kind == 2 ? -1 : (int)random_below(program->seed, 16), later,
			   is_short);
	}
	if ((kind == 0 || kind == 2) && random_below(program->seed, 3) == 0)
		put(program, "\xcc\xcc\xcc\xcc\xcc\xcc\xcc", random_below(program->seed, 8));
}

/* False if a short jump does not reach. */
static bool put_function(struct program *program)
{
	size_t count =
		1 + random_below(program->seed, 1 + random_below(program->seed, MOST_BLOCKS));

	memset(program->file + CODE_AT, 0xcc, DATA_AT - CODE_AT);
	program->end = CODE_AT;
	/* It adds its return address to %rax, so a moved call must push the true one. */
	PUT(program, "\x48\x83\xd0\x03\x48\x03\x04\x24\x90\x90\x90\xc3");
	program->end = FUNCTION_AT;
	for (size_t block = 0; block < count; block++) {
		program->block_starts[block] = program->end;
		for (uint64_t left = random_below(program->seed, 4); left > 0; left--)
			put_instruction(program);
		if (block + 1 < count)
			put_block_end(program, block, count);
	}
	PUT(program, "\xc3");
	program->function_end = program->end;
	for (uint64_t left = random_below(program->seed, 12); left > 4; left--)
		put(program, "\x01\xc8\x91\xf5", 2 + random_below(program->seed, 3));
	if (program->end > program->function_end)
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
		Elf64_Phdr segment;
	} headers = {
		{.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
		 .e_type = ET_DYN,
		 .e_machine = EM_X86_64,
		 .e_version = EV_CURRENT,
		 .e_shoff = sizeof(Elf64_Ehdr),
		 .e_shentsize = sizeof(Elf64_Shdr),
		 .e_shnum = 3,
		 .e_phoff = sizeof(Elf64_Ehdr) + 3 * sizeof(Elf64_Shdr),
		 .e_phentsize = sizeof(Elf64_Phdr),
		 .e_phnum = 1},
		{{0},
		 {0, SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, CODE_AT, CODE_AT, code_end - CODE_AT,
		  0, 0, 1, 0},
		 {0, SHT_PROGBITS, SHF_ALLOC | SHF_WRITE, DATA_AT, DATA_AT, 40, 0, 0, 1, 0}},
		{PT_LOAD, PF_R | PF_X, 0, 0, 0, DATA_AT, DATA_AT, 1},
	};
	int fd = memfd_create("function", MFD_CLOEXEC);
	struct error err;

	memcpy(program->file, &headers, sizeof(headers));
	assert_int_equal(write(fd, program->file, sizeof(program->file)), sizeof(program->file));
	return elf_file_open(fd, "function", &err);
}

static void write_hook(void *unused, uint32_t number, enum hook_place place,
		       struct patched_site *site)
{
	static void (*const handlers[])(void) = {[PLACE_NOTED_NO_OP] = count_probe,
						 [PLACE_ENTRY] = count_entry,
						 [PLACE_BEFORE] = count_before,
						 [PLACE_EXIT] = count_exit};

	site->hook = (struct hook){handlers[place], .words = sizeof(site->hook) / sizeof(uint64_t)};
}

/* As the agent does. */
static void apply(const struct patch_file *file, unsigned char *memory, bool is_undone)
{
	struct patch_parts parts = patch_parts_of(file);
	unsigned char *area = memory + AREA_AT;

	memcpy(area, parts.stubs, file->stub_bytes);
	memcpy(area + file->hooks_offset, parts.hooks, file->hook_bytes);
	link_stubs(false, file, area, (uintptr_t)area, (uintptr_t)memory);
	for (const struct code_edit *edit = parts.edits; edit < parts.edits + file->edit_count;
	     edit++)
		if (!is_undone)
			assert_int_equal(checksum_of_code(memory + (int64_t)edit->address,
							  edit->checked_bytes),
					 edit->checksum);
	for (const struct code_edit *edit = parts.edits; edit < parts.edits + file->edit_count;
	     edit++) {
		unsigned char bytes[MAX_EDIT_BYTES];

		link_edit(false, edit, (uintptr_t)area, (uintptr_t)memory, bytes);
		memcpy(memory + (int64_t)edit->address, is_undone ? edit->before : bytes,
		       edit->size);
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
	memcpy(memory + DATA_AT + 32, &(void *){memory + CODE_AT}, sizeof(void *));
	memset(hook_counts, 0, sizeof(hook_counts));
	run_on_machine_state(memory + FUNCTION_AT);
	outcome.state = machine_state;
	memcpy(outcome.data, memory + DATA_AT, sizeof(outcome.data));
	return outcome;
}

/* What the functions have needed between them. */
struct tally {
	size_t tried;
	size_t patched;
	size_t short_jumps;
	size_t aimed_calls;
	size_t aimed_jumps;
	size_t moved_calls;
	size_t puns;
	size_t chained_puns;
	size_t jumps_with_relays;
	size_t borrowed_bytes;
	size_t hooks_before;
};

enum { OF_FUNCTION, OF_PROBES, OF_COUNTERS, GROUPS };

static bool holds(const address_list *addresses, uint64_t address)
{
	VEC_FOR (held, *addresses)
		if (*held == address)
			return true;
	return false;
}

/* Whether no hook wants that pun, and its bytes are borrowed by another. */
static bool is_filler_pun(const struct program *program, const struct patch_file *file,
			  const struct code_edit *pun)
{
	const struct code_edit *edits = patch_parts_of(file).edits;

	if (program->file[pun->address] == 0xc3 || holds(&program->probes, pun->address) ||
	    holds(&program->counters, pun->address))
		return false;
	for (const struct code_edit *edit = edits; edit < edits + file->edit_count; edit++)
		if (edit->kind == EDIT_NONE && edit->address == pun->address)
			return program->has_only_targets;
	return false;
}

static void count_ways(const struct program *program, const struct patch_file *file,
		       struct tally *tally)
{
	struct patch_parts parts = patch_parts_of(file);
	size_t relays = 0;
	size_t puns = 0;

	for (const struct code_edit *edit = parts.edits; edit < parts.edits + file->edit_count;
	     edit++) {
		tally->short_jumps += edit->size == 2 && *edit->after == X86_SHORT_JUMP;
		tally->aimed_jumps += edit->size == 4 && edit->stub != NO_STUB;
		tally->aimed_calls += edit->after[0] == 0xe8;
		tally->borrowed_bytes += edit->size && edit->kind != EDIT_RELAY &&
					 edit->address >= program->function_end + 5;
		relays += edit->kind == EDIT_RELAY;
		puns += edit->kind == EDIT_NONE;
		/* Its relay comes next, and then its jump. */
		tally->chained_puns +=
			edit->kind == EDIT_NONE && is_filler_pun(program, file, edit + 2);
	}
	for (uint32_t i = 0; i < file->fixup_count; i++)
		tally->moved_calls += (parts.fixups[i] & FIXUP_IS_ADDRESS) != 0;
	tally->puns += puns;
	tally->jumps_with_relays += relays > puns;
}

static void compare_runs(const struct program *program, const struct patch_file *file,
			 const char **obstacles, unsigned char *memory)
{
	enum { COUNTER_SHIFT = 20 };
	struct outcome plain[RUNS];
	uint64_t first_seed = random_next(program->seed);

	memcpy(memory, program->file, sizeof(program->file));
	for (size_t i = 0; i < RUNS; i++)
		plain[i] = run(memory, first_seed + i);
	apply(file, memory, false);
	for (size_t i = 0; i < RUNS; i++) {
		struct outcome patched = run(memory, first_seed + i);
		uint64_t counts = patched.state.integers[8];

		assert_memory_equal(&patched, &plain[i], sizeof(patched));
		assert_int_equal(hook_counts[PLACE_ENTRY], !obstacles[OF_FUNCTION]);
		assert_int_equal(hook_counts[PLACE_EXIT], !obstacles[OF_FUNCTION]);
		assert_int_equal(hook_counts[PLACE_NOTED_NO_OP],
				 obstacles[OF_PROBES] ? 0 : counts % (1 << COUNTER_SHIFT));
		assert_int_equal(hook_counts[PLACE_BEFORE],
				 obstacles[OF_COUNTERS] ? 0 : counts >> COUNTER_SHIFT);
	}
	/* Its neighbour may have lent some bytes, and must work as before. */
	machine_state = plain->state;
	if (program->end > program->function_end)
		run_on_machine_state(memory + program->function_end);

	struct machine_state of_patched = TAKE_LEAVING(machine_state, plain->state);

	apply(file, memory, true);
	assert_memory_equal(memory + CODE_AT, program->file + CODE_AT, DATA_AT - CODE_AT);
	if (program->end > program->function_end)
		run_on_machine_state(memory + program->function_end);
	assert_memory_equal(&of_patched, &machine_state, sizeof(machine_state));
}

static void request_hooks(const struct program *program, struct patch_order *order)
{
	function_points points = {0};

	order->obstacles[OF_FUNCTION] = find_function_points(order->map, FUNCTION_AT, &points);
	VEC_FOR (point, points) {
		if (point->step.is_entry)
			*VEC_ADD(order->requests) =
				(struct hook_request){point->address, .place = PLACE_ENTRY};
		if (point->step.exit != EXIT_NONE)
			*VEC_ADD(order->requests) = (struct hook_request){
				point->address,
				.place = point->step.lands_on_entry ? PLACE_LOOP : PLACE_EXIT};
	}
	VEC_FREE(points);
	VEC_FOR (probe, program->probes) {
		*int_map_place(&order->code->noted, *probe) = 1;
		*VEC_ADD(order->requests) =
			(struct hook_request){*probe, OF_PROBES, 1, .place = PLACE_NOTED_NO_OP};
	}
	VEC_FOR (counter, program->counters)
		*VEC_ADD(order->requests) =
			(struct hook_request){*counter, OF_COUNTERS, 1, .place = PLACE_BEFORE};
	VEC_SORT(order->requests, compare_requests);
}

static void mark_each_instruction(const struct program *program, struct branch_targets *targets)
{
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};

	code_map_decode(targets->map, (struct code_part){FUNCTION_AT, program->function_end},
			&listing);
	VEC_FOR (instruction, listing.code)
		mark_branch_target(targets, instruction->address);
}

static void check_function(struct program *program, unsigned char *memory, struct tally *tally)
{
	struct elf_file *file CLEANUP(elf_file_free) = open_as_file(program);
	struct symbol all[] = {
		{.start = CODE_AT, .end = CODE_AT + HELPER_BYTES, .raw = "", .has_size = true},
		{.start = FUNCTION_AT, .end = program->function_end, .raw = "", .has_size = true},
		{.start = program->function_end, .end = program->end, .raw = "", .has_size = true}};
	const symbol_table symbols = {all, 2 + (program->end > program->function_end), 3};
	struct code_map map CLEANUP_IN_PLACE(code_map_free);
	struct branch_targets branch_targets CLEANUP_IN_PLACE(branch_targets_free);
	struct patchable_code code CLEANUP_IN_PLACE(patchable_code_free);
	const char *obstacles[GROUPS] = {0};
	struct patch_order order = {&map, &code, .obstacles = obstacles, .write_hook = write_hook};
	struct stat status;

	code_map_open(&map, file, &symbols);
	branch_targets_begin(&branch_targets, &map);
	branch_targets_find(&branch_targets, NULL);
	if (program->has_only_targets)
		mark_each_instruction(program, &branch_targets);
	patchable_code_begin(&code, file);
	code.branch_targets = &branch_targets;
	code.prefers_relays_below = random_below(program->seed, 2);
	request_hooks(program, &order);
	tally->tried += !obstacles[OF_FUNCTION];

	int fd CLEANUP(close) = build_patches(&order);

	VEC_FREE(order.requests);
	if (fstat(fd, &status) != 0)
		return;

	void *patches = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);

	compare_runs(program, patches, obstacles, memory);
	count_ways(program, patches, tally);
	tally->patched += !obstacles[OF_FUNCTION];
	tally->hooks_before += !obstacles[OF_COUNTERS] && program->counters.count > 0;
	munmap(patches, (size_t)status.st_size);
}

static void moved_instructions_do_what_the_original_ones_did(void **state)
{
	unsigned char *memory = mmap(NULL, 2 * RELAY_ROOM_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC,
				     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	struct tally tally = {0};
	uint64_t seed = 15;

	for (int i = 0; i < FUNCTIONS; i++) {
		struct program *program CLEANUP(free) = NEW(struct program);

		program->seed = &seed;
		program->has_only_targets = i % 6 == 0;
		if (put_function(program))
			check_function(program, memory + RELAY_ROOM_BYTES, &tally);
		VEC_FREE(program->jumps);
		VEC_FREE(program->probes);
		VEC_FREE(program->counters);
	}
	munmap(memory, 2 * RELAY_ROOM_BYTES);
	assert_true(tally.tried > FUNCTIONS / 4 && tally.patched > tally.tried * 9 / 10);
	assert_true(tally.short_jumps > 50 && tally.aimed_calls > 50 && tally.aimed_jumps > 10);
	assert_true(tally.moved_calls > 50 && tally.puns > 50 && tally.jumps_with_relays > 10);
	assert_true(tally.chained_puns > 20 && tally.borrowed_bytes > 10 &&
		    tally.hooks_before > 50);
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
