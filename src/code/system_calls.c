/*
 * Both searches begin with a scan for bytes, and decode only around what that finds.
 *
 * find_system_calls scans for the instruction, and reads its function from the top, noting which
 * registers hold a constant or an argument. It takes no account of jumps, which is right for the
 * ways in which compilers and libraries load a call's number.
 *
 * find_call_signs scans for the constants that only these calls are passed, and follows the code
 * from each, to see if it comes to a system call, or to libc's prctl or syscall.
 */
#include "code/system_calls.h"

#include <linux/prctl.h>
#include <linux/sched.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/text.h"
#include "core/machine.h"

enum {
	CHUNK_BYTES = 1 << 17,
	/* So that an instruction which begins in one chunk is whole there. */
	CHUNK_OVERLAP_BYTES = 8,
	STEP_BYTES = 16,
	MAX_STEPS = 48,
	REGISTER_COUNT = 32,
	X86_VFORK = 58,
};

/* What a register holds, if it is no constant. */
enum { HOLDS_UNKNOWN = -1, HOLDS_FIRST_ARGUMENT = -2, HOLDS_SECOND_ARGUMENT = -3 };

static const uint8_t argument_registers[] = {FIRST_ARGUMENTS};

/* Looks at the first `size` places of `code`, which has CHUNK_OVERLAP_BYTES more. */
typedef void chunk_visitor(void *context, const unsigned char *code, uint64_t address, size_t size);

static void each_chunk(struct code_map *map, chunk_visitor *visit, void *context)
{
	struct listing chunk CLEANUP_IN_PLACE(listing_free) = {0};

	VEC_FOR (section, map->sections.list) {
		for (uint64_t at = section->start; section->is_code && at < section->end;
		     at += CHUNK_BYTES) {
			uint64_t end = MIN(at + CHUNK_BYTES + CHUNK_OVERLAP_BYTES, section->end);

			if (!code_map_read(map, (struct code_part){at, end}, &chunk))
				break;
			memset(VEC_RESERVE(chunk.bytes, CHUNK_OVERLAP_BYTES), 0,
			       CHUNK_OVERLAP_BYTES);
			visit(context, chunk.bytes.items, at, MIN(end - at, CHUNK_BYTES));
		}
	}
}

static uint32_t word_at(const unsigned char *bytes)
{
	uint32_t word;

	memcpy(&word, bytes, sizeof(word));
	return word;
}

bool is_system_call(const unsigned char *bytes)
{
	return IS_ARM64 ? word_at(bytes) == 0xd4000001 : bytes[0] == 0x0f && bytes[1] == 0x05;
}

/*
 * Most calls on x86-64 follow a mov of their number, which spares a closer look. It also keeps us
 * off glibc's signal trampoline, whose unwind entry begins a byte early, and so decodes wrongly.
 */
static bool follows_other_number(const unsigned char *call, const unsigned char *start)
{
	if (IS_ARM64 || call - start < 7 ||
	    (call[-5] != 0xb8 && memcmp(call - 7, "\x48\xc7\xc0", 3) != 0))
		return false;

	uint32_t number = word_at(call - 4);

	return number <= UINT16_MAX && number != SYS_prctl && number != SYS_seccomp &&
	       number != SYS_execve && number != SYS_execveat && number != SYS_clone &&
	       number != SYS_clone3 && number != X86_VFORK;
}

static bool is_return_from_signal(const unsigned char *call, const unsigned char *start)
{
	return !IS_ARM64 && follows_other_number(call, start) &&
	       word_at(call - 4) == SYS_rt_sigreturn;
}

struct call_search {
	struct code_map *map;
	struct branch_targets *branch_targets;
	struct listing listing;
	uint64_t searched_to;
	bool is_c_library;
	system_calls *calls;
	/* If set, it gets every call, and `calls` none. */
	system_call_visitor *visit;
	void *context;
	VEC(struct code_part) unlisted;
};

static void enter_function(int64_t *held)
{
	for (size_t i = 0; i < REGISTER_COUNT; i++)
		held[i] = HOLDS_UNKNOWN;
	held[argument_registers[0]] = HOLDS_FIRST_ARGUMENT;
	held[argument_registers[1]] = HOLDS_SECOND_ARGUMENT;
}

static void run_instruction(int64_t *held, struct register_effect effect)
{
	int64_t value = effect.source == NO_REGISTER ? effect.constant : held[effect.source];

	for (size_t i = 0; i < REGISTER_COUNT; i++)
		if (effect.written >> i & 1)
			held[i] = value;
}

static bool may_vfork(int64_t number, int64_t flags, bool is_c_library)
{
	if (number == SYS_clone)
		return flags < 0 || (flags & CLONE_VFORK);
	/* A guard reads clone3's flags through a pointer, which only libc is trusted to pass. */
	return (number == SYS_clone3 && is_c_library) || (!IS_ARM64 && number == X86_VFORK);
}

/* False for a call that needs no guard, as libc's cancellable ones, whose number comes second. */
static bool classify(const int64_t *held, bool is_c_library, enum system_call_kind *kind)
{
	int64_t number = held[SYSCALL_NUMBER_REGISTER];

	if (number == SYS_prctl || number == SYS_seccomp || number == HOLDS_FIRST_ARGUMENT)
		*kind = CALL_MAY_RESTRICT;
	else if (number == SYS_execve || number == SYS_execveat)
		*kind = CALL_IS_EXEC;
	else if (number == HOLDS_UNKNOWN && !is_c_library)
		*kind = CALL_IS_UNKNOWN;
	else if (may_vfork(number, held[argument_registers[0]], is_c_library))
		*kind = CALL_MAY_VFORK;
	else
		return false;
	return true;
}

bool is_jumped_to(const struct listing *listing, uint64_t address)
{
	VEC_FOR (jump, listing->code)
		if (jump->flow == FLOW_JUMP && jump->target == address)
			return true;
	return false;
}

static bool has_system_call(const struct listing *listing)
{
	VEC_FOR (instruction, listing->code)
		if (is_system_call(listing_bytes(listing, instruction->address)))
			return true;
	return false;
}

/* Whether nothing runs on into it, so that it may be the entry of a function. */
static bool begins_anew(const struct listing *listing, const struct instruction *instruction)
{
	const struct instruction *before = instruction - 1;

	if (instruction->is_padding || instruction == listing->code.items)
		return !instruction->is_padding;
	while (before > listing->code.items && before->is_padding)
		before--;
	/* A call that is followed by padding may be one that never returns. */
	return !falls_through(before) || (before->flow == FLOW_CALL && before + 1 < instruction);
}

uint64_t function_around_call(const struct listing *listing, const struct instruction *call)
{
	while (call > listing->code.items && !begins_anew(listing, call))
		call--;
	return call->address;
}

/* Its number is its second argument, and it begins by reading the word that the first points at. */
static bool is_cancellable(const struct listing *listing, const struct instruction *call,
			   const int64_t *held)
{
	const struct instruction *entry =
		listing_find(listing, function_around_call(listing, call));

	while (entry < call && (entry->is_marker || entry->is_padding))
		entry++;

	const unsigned char *bytes = listing_bytes(listing, entry->address);

	return held[SYSCALL_NUMBER_REGISTER] == HOLDS_SECOND_ARGUMENT &&
	       (IS_ARM64 ? (word_at(bytes) & 0xffffffe0) == 0xb9400000
			 : memcmp(bytes, "\x8b\x07", 2) == 0);
}

/* In code from `unlisted_start` on, the functions are not known. Returns how many it found. */
static size_t search_listing(struct call_search *search, uint64_t unlisted_start)
{
	const struct listing *listing = &search->listing;
	size_t found = 0;
	int64_t held[REGISTER_COUNT];
	enum system_call_kind kind;

	enter_function(held);
	VEC_FOR (instruction, listing->code) {
		const unsigned char *bytes = listing_bytes(listing, instruction->address);

		if (instruction->address >= unlisted_start && begins_anew(listing, instruction))
			enter_function(held);
		if (is_system_call(bytes) && search->visit && ++found)
			search->visit(search->context, listing, instruction,
				      is_cancellable(listing, instruction, held));
		else if (is_system_call(bytes) && classify(held, search->is_c_library, &kind) &&
			 !follows_other_number(bytes, listing->bytes.items) && ++found)
			*VEC_ADD(*search->calls) = (struct system_call_site){
				instruction == listing->code.items ||
						is_jumped_to(listing, instruction->address)
					? 0
					: instruction[-1].address,
				instruction->address + instruction->length, kind};
		run_instruction(held, register_effect_of(search->map->file->header.e_machine, bytes,
							 instruction));
		if (is_system_call(bytes))
			held[SYSCALL_RESULT_REGISTER] = HOLDS_UNKNOWN;
	}
	return found;
}

/* Cuts it where a function may begin. Jumps between the pieces then count as branch targets. */
static void note_unlisted_code(struct call_search *search, uint64_t start)
{
	const struct listing *listing = &search->listing;
	struct code_part piece = {start, start};

	VEC_FOR (instruction, listing->code) {
		if (instruction->address < start)
			continue;
		if (begins_anew(listing, instruction)) {
			if (piece.end > piece.start)
				*VEC_ADD(search->unlisted) = piece;
			piece.start = instruction->address;
		}
		piece.end = instruction->address + instruction->length;
	}
	*VEC_ADD(search->unlisted) = piece;
}

static void search_around(struct call_search *search, uint64_t address)
{
	__auto_type regions = search->branch_targets->regions;
	const struct section *section = section_at(&search->map->sections, address);
	size_t next = VEC_LOWER_BOUND(region, regions, region->part.start <= address);
	struct code_part last = next > 0 ? regions.items[next - 1].part : (struct code_part){0};
	struct code_part part = last;
	uint64_t unlisted_start = UINT64_MAX;

	/* Sections of a damaged file may overlap. */
	if (!section)
		return;
	if (address >= last.end) {
		unlisted_start = MAX(last.end, section->start);
		/* glibc ends the unwind entry of clone just before the call. */
		part.start = address == last.end ? last.start : unlisted_start;
		part.end = next < regions.count ? MIN(regions.items[next].part.start, section->end)
						: section->end;
	}
	search->searched_to = part.end;
	/* What lies before any bytes that are no instruction is still decoded. */
	code_map_decode(search->map, part, &search->listing);
	if (has_system_call(&search->listing) && search_listing(search, unlisted_start) > 0 &&
	    unlisted_start != UINT64_MAX)
		note_unlisted_code(search, unlisted_start);
}

static void scan_for_calls(void *context, const unsigned char *code, uint64_t address, size_t size)
{
	struct call_search *search = context;
	/* The rarest byte of the instruction, and its place there. */
	const int rarest = IS_ARM64 ? 0xd4 : 0x05;
	const size_t place = IS_ARM64 ? 3 : 1;

	for (const unsigned char *at = code + place;
	     (at = memchr(at, rarest, (size_t)(code + place + size - at))); at++) {
		const unsigned char *call = at - place;

		if (is_system_call(call) &&
		    (search->visit ? !is_return_from_signal(call, code)
				   : !follows_other_number(call, code)) &&
		    address + (size_t)(call - code) >= search->searched_to)
			search_around(search, address + (size_t)(call - code));
	}
}

bool is_c_library(const char *path)
{
	const char *name = path_basename(path);

	return text_after(name, "libc.so") || text_after(name, "libc-2.") ||
	       text_after(name, "ld-musl-");
}

static void search_file(struct call_search search)
{
	if (search.branch_targets->bits)
		each_chunk(search.map, scan_for_calls, &search);
	VEC_FOR (piece, search.unlisted)
		add_region(search.branch_targets, *piece);
	VEC_FREE(search.unlisted);
	listing_free(&search.listing);
}

void find_system_calls(struct branch_targets *branch_targets, const char *path, system_calls *calls)
{
	search_file((struct call_search){branch_targets->map, branch_targets,
					 .is_c_library = is_c_library(path), .calls = calls});
}

void visit_system_calls(struct branch_targets *branch_targets, system_call_visitor *visit,
			void *context)
{
	search_file((struct call_search){branch_targets->map, branch_targets, .visit = visit,
					 .context = context});
}

bool has_system_calls(const struct elf_file *file, const char *path)
{
	symbol_table symbols CLEANUP_IN_PLACE(symbol_table_free) = {0};
	struct code_map map CLEANUP_IN_PLACE(code_map_free);
	struct branch_targets branch_targets CLEANUP_IN_PLACE(branch_targets_free);
	system_calls calls = {0};

	code_map_open(&map, file, &symbols);
	branch_targets_begin(&branch_targets, &map);
	find_system_calls(&branch_targets, path, &calls);
	free(calls.items);
	return calls.count > 0;
}

static const struct telling_constant {
	uint32_t value;
	enum call_sign sign;
	/* The call that takes it, or whose number it is. */
	uint32_t call;
} telling_constants[] = {
	{PR_SET_SECCOMP, SIGN_OF_SECCOMP, SYS_prctl},
	{SYS_seccomp, SIGN_OF_SECCOMP, SYS_seccomp},
	{PR_SET_TSC, SIGN_OF_SET_TSC, SYS_prctl},
	{CLONE_VM | CLONE_VFORK | SIGCHLD, SIGN_OF_VFORK, SYS_clone},
	{CLONE_VM | SIGCHLD, SIGN_OF_VFORK, SYS_clone},
	{SYS_execve, SIGN_OF_EXEC, SYS_execve},
	{SYS_execveat, SIGN_OF_EXEC, SYS_execveat},
	{SYS_mlockall, SIGN_OF_THRIFT, SYS_mlockall},
	{SYS_set_tid_address, SIGN_OF_LIBC, SYS_set_tid_address},
#ifdef SYS_vfork
	{SYS_vfork, SIGN_OF_VFORK, SYS_vfork},
#endif
};

struct sign_search {
	/* It has only the sections. */
	struct code_map map;
	struct listing listing;
	/* The slots of the GOT that hold prctl, syscall and setrlimit. */
	struct int_map slots;
	bool sets_limits;
	unsigned signs;
};

static void note_import(void *context, const GElf_Rela *relocation, const char *name,
			const GElf_Sym *symbol)
{
	struct sign_search *search = context;
	uint64_t slot = relocation->r_offset;

	if (!*name)
		return;
	if (strcmp(name, "prctl") == 0 || strcmp(name, "syscall") == 0)
		*int_map_place(&search->slots, slot) = true;
	if (strcmp(name, "vfork") == 0 || strcmp(name, "__vfork") == 0 ||
	    strcmp(name, "clone") == 0)
		search->signs |= SIGN_OF_VFORK;
	if (text_after(name, "exec") || text_after(name, "posix_spawn") ||
	    strcmp(name, "fexecve") == 0 || strcmp(name, "system") == 0 ||
	    strcmp(name, "popen") == 0)
		search->signs |= SIGN_OF_EXEC;
	if (strcmp(name, "mlockall") == 0)
		search->signs |= SIGN_OF_THRIFT;
	if (text_after(name, "setrlimit") || text_after(name, "prlimit"))
		*int_map_place(&search->slots, slot) = search->sets_limits = true;
	/* libstdc++ names it weakly, only to learn whether there are threads. */
	if (strcmp(name, "pthread_cancel") == 0 && GELF_ST_BIND(symbol->st_info) != STB_WEAK)
		search->signs |= SIGN_OF_CANCELLING;
	if (strcmp(name, "swapcontext") == 0 || strcmp(name, "setcontext") == 0 ||
	    text_ends_with(name, "jump_fcontext"))
		search->signs |= SIGN_OF_GREEN_THREADS;
}

static const unsigned char *decode_one(struct sign_search *search, uint64_t address,
				       struct instruction *instruction)
{
	const struct section *section = section_at(&search->map.sections, address);
	int machine = search->map.file->header.e_machine;
	instruction_outline outlines[STEP_BYTES + 1];

	if (!section ||
	    !code_map_read(&search->map,
			   (struct code_part){address, MIN(address + STEP_BYTES, section->end)},
			   &search->listing))
		return NULL;
	outline_code(machine, search->listing.bytes.items, search->listing.bytes.count, outlines);
	outlines[1] = 0;
	decode_code(machine, outlines, search->listing.bytes.items, address, instruction);
	return outlines[0] ? search->listing.bytes.items : NULL;
}

/* On arm64 a slot is read by an adrp, which sets `*page`, and an ldr. */
static uint64_t slot_read_by(const struct instruction *instruction, const unsigned char *bytes,
			     uint64_t *page)
{
	uint32_t word = IS_ARM64 ? word_at(bytes) : 0;

	if ((word & 0x9f000000) == 0x90000000)
		*page = arm64_adr_target(word, instruction->address);
	if ((word & 0xffc00000) == 0xf9400000)
		return *page + (word >> 10 & 0xfff) * sizeof(uint64_t);
	return instruction->touches_target ? instruction->target : 0;
}

/* Follows the code from `address`, and into the first function that it calls. */
static bool leads_to_system_call(struct sign_search *search, uint64_t address,
				 const struct telling_constant *constant, unsigned into)
{
	int machine = search->map.file->header.e_machine;
	struct instruction instruction;
	int64_t held[REGISTER_COUNT];
	bool is_in_callee = false;
	uint64_t page = 0;

	enter_function(held);
	held[into] = constant->value;
	for (int step = 0; step < MAX_STEPS; step++) {
		const unsigned char *bytes = decode_one(search, address, &instruction);

		if (!bytes)
			return false;
		if (int_map_get(&search->slots, slot_read_by(&instruction, bytes, &page)))
			return true;
		if (is_system_call(bytes))
			return held[SYSCALL_NUMBER_REGISTER] < 0 ||
			       held[SYSCALL_NUMBER_REGISTER] == constant->call;
		if (instruction.flow == FLOW_CALL &&
		    (!instruction.target || instruction.touches_target))
			/* Rust keeps a function that it calls often in a register. */
			return !instruction.target && constant->value == SYS_seccomp &&
			       search->slots.count > 0;
		if (instruction.flow == FLOW_CALL
			    ? !TAKE_LEAVING(is_in_callee, true)
			    : instruction.flow == FLOW_JUMP && !instruction.condition) {
			address = instruction.target;
		} else if (instruction.flow == FLOW_ONWARD || instruction.condition) {
			run_instruction(held, register_effect_of(machine, bytes, &instruction));
			address += instruction.length;
		} else {
			return false;
		}
	}
	return false;
}

/*
 * `value` points at the constant in what may be a mov of it to a register, or a push and a pop.
 * Returns the end of that, or NULL.
 */
static const unsigned char *end_of_x86_load(const unsigned char *value, size_t bytes_before,
					    uint32_t constant, unsigned *into)
{
	static const uint8_t numbers[] = {X86_RAX, X86_RCX, X86_RDX, X86_RBX,
					  X86_RSP, X86_RBP, X86_RSI, X86_RDI};

	if (bytes_before < 2)
		return NULL;
	if (value[-1] == 0x6a && *value == constant && (value[1] & 0xf8) == 0x58) {
		*into = numbers[value[1] & 7];
		return value + 2;
	}
	*into = numbers[value[-1] & 7];
	return word_at(value) == constant && ((value[-1] & 0xf8) == 0xb8 ||
					      (value[-2] == 0xc7 && (value[-1] & 0xf8) == 0xc0))
		       ? value + 4
		       : NULL;
}

/* `value` points at the second byte of what may be a movz. */
static const unsigned char *end_of_arm64_load(const unsigned char *value, size_t bytes_before,
					      uint32_t constant, unsigned *into)
{
	uint32_t word = bytes_before % 4 == 1 ? word_at(value - 1) : 0;

	*into = word & 31;
	return (word & 0x7fffffe0) == (0x52800000 | constant << 5) ? value + 3 : NULL;
}

static void scan_for_constant(struct sign_search *search, const unsigned char *code,
			      uint64_t address, size_t size,
			      const struct telling_constant *constant)
{
	int wanted = (uint8_t)(IS_ARM64 ? constant->value >> 3 : constant->value);
	/* Two more, for a load whose opcode ends this chunk. */
	const unsigned char *end = code + size + 2;
	unsigned into;

	for (const unsigned char *at = code;
	     !(search->signs & constant->sign) && (at = memchr(at, wanted, (size_t)(end - at)));
	     at++) {
		const unsigned char *next = (IS_ARM64 ? end_of_arm64_load : end_of_x86_load)(
			at, (size_t)(at - code), constant->value, &into);

		/* On x86-64 that register also has a function's result, which is often EINVAL. */
		if (next &&
		    (constant->value == constant->call || into != SYSCALL_NUMBER_REGISTER) &&
		    leads_to_system_call(search, address + (size_t)(next - code), constant, into))
			search->signs |= constant->sign;
	}
}

static void scan_for_signs(void *search, const unsigned char *code, uint64_t address, size_t size)
{
	for (size_t i = 0; i < COUNT_OF(telling_constants); i++)
		scan_for_constant(search, code, address, size, &telling_constants[i]);
	if (((struct sign_search *)search)->sets_limits)
		scan_for_constant(
			search, code, address, size,
			&(struct telling_constant){RLIMIT_AS, SIGN_OF_THRIFT, SYS_prlimit64});
}

unsigned find_call_signs(const struct elf_file *file)
{
	struct sign_search search = {.map.file = file};

	sections_read(&search.map.sections, file);
	elf_each_relocation(file, note_import, &search);
	each_chunk(&search.map, scan_for_signs, &search);
	code_map_free(&search.map);
	listing_free(&search.listing);
	int_map_free(&search.slots);
	return search.signs;
}
