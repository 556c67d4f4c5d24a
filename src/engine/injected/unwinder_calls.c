/*
 * Since glibc 2.35, libgcc asks _dl_find_object. In libc that only jumps through a pointer in the
 * dynamic linker's _rtld_global_ro, which so serves every copy of libgcc, also one that is loaded
 * later. A static program has no such pointer, and calls the function from _Unwind_Find_FDE.
 *
 * libunwind, and a libgcc that was built for an older glibc or for musl, ask dl_iterate_phdr. That
 * takes a change to libc's code, so it is made only in a process that has such an unwinder.
 */
#include "engine/injected/unwinder_calls.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "code/system_calls.h"
#include "core/machine.h"
#include "elf/debug_file.h"
#include "engine/injected/dynamic_symbols.h"
#include "process/proc.h"

enum { LONGEST_WRAPPER_BYTES = 64, LONGEST_CALLER_BYTES = 16384 };

/* The functions that are looked for in the executable. The unwinders' callbacks come first. */
enum {
	OWN_FIND_FDE = KNOWN_UNWINDERS,
	OWN_FIND_OBJECT,
	OWN_ITERATE_PHDR,
	OWN_ERRNO_LOCATION,
	OWN_FUNCTIONS
};

static const char *const own_function_names[OWN_FUNCTIONS] = {
	[UNWINDER_LIBGCC] = "_Unwind_IteratePhdrCallback",
	[UNWINDER_LIBUNWIND] = "_ULx86_64_dwarf_callback",
	[UNWINDER_LLVM_LIBUNWIND] = "_ZN9libunwindL24findUnwindSectionsByPhdrEP12dl_phdr_infomPv",
	[OWN_FIND_FDE] = "_Unwind_Find_FDE",
	[OWN_FIND_OBJECT] = "_dl_find_object",
	[OWN_ITERATE_PHDR] = "dl_iterate_phdr",
	[OWN_ERRNO_LOCATION] = "__errno_location",
};

struct executable {
	struct elf_file *file;
	uint64_t bias;
	/* As they are linked. One that it lacks has the value 0. */
	GElf_Sym functions[OWN_FUNCTIONS];
};

bool is_direct_call(uint64_t bytes)
{
	return IS_ARM64 ? (bytes & 0xfc000000) == 0x94000000 : (uint8_t)bytes == 0xe8;
}

uint64_t branch_target(uint64_t address, uint64_t bytes)
{
	return IS_ARM64
		       ? address + (uint64_t)((int64_t)(int32_t)(uint32_t)(bytes << 6) >> 4)
		       : address + PATCH_BYTES + (uint64_t)(int64_t)(int32_t)(uint32_t)(bytes >> 8);
}

/* mov GOT(%rip), %rax; and then jmp *OFFSET(%rax), or mov OFFSET(%rax), %rax. */
static uint64_t x86_offset_in_wrapper(const unsigned char *code, size_t size)
{
	const unsigned char *load = memmem(code, size, "\x48\x8b\x05", 3);
	uint32_t offset = 0;

	for (size_t at = load ? (size_t)(load - code) + 7 : size; !offset && at + 6 <= size; at++)
		if (memcmp(code + at, "\xff\xa0", 2) == 0 || memcmp(code + at, "\x8b\x80", 2) == 0)
			memcpy(&offset, code + at + 2, sizeof(offset));
	return offset;
}

/* ldr xA, [xPAGE, GOT]; and then ldr xB, [xA, OFFSET]. */
static uint64_t arm64_offset_in_wrapper(const unsigned char *code, size_t size)
{
	uint32_t loaded_register = UINT32_MAX;
	uint32_t word;

	for (size_t at = 0; at + sizeof(word) <= size; at += sizeof(word)) {
		memcpy(&word, code + at, sizeof(word));
		if ((word & 0xffc00000) != 0xf9400000)
			continue;
		if ((word >> 5 & 31) == loaded_register)
			return (word >> 10 & 0xfff) * sizeof(uint64_t);
		loaded_register = word & 31;
	}
	return 0;
}

/* `globals` is _rtld_global_ro. */
static struct unwinder_call intercept_pointer(const struct dynamic_symbols *libc,
					      const Elf64_Sym *globals)
{
	const struct remote *remote = libc->remote;
	unsigned char code[LONGEST_WRAPPER_BYTES];
	Elf64_Sym wrapper;
	uint64_t pointer;

	if (!dynamic_symbols_find(libc, "_dl_find_object", &wrapper) ||
	    wrapper.st_size > sizeof(code) ||
	    !remote_read(remote, wrapper.st_value, code, wrapper.st_size))
		return (struct unwinder_call){0};

	uint64_t offset = IS_ARM64 ? arm64_offset_in_wrapper(code, wrapper.st_size)
				   : x86_offset_in_wrapper(code, wrapper.st_size);

	if (!offset || offset % sizeof(pointer) != 0 || offset >= globals->st_size ||
	    !remote_read(remote, globals->st_value + offset, &pointer, sizeof(pointer)))
		return (struct unwinder_call){0};

	const struct mapping *home = mapping_at(&remote->mappings, pointer);

	return (struct unwinder_call){home && home->is_code ? INTERCEPTED_AT_POINTER
							    : NOT_INTERCEPTED,
				      {globals->st_value + offset, pointer, .destination = pointer,
				       .size = sizeof(pointer)}};
}

static struct unwinder_call intercept_call(const struct executable *executable)
{
	const GElf_Sym *caller = &executable->functions[OWN_FIND_FDE];
	uint64_t callee = executable->functions[OWN_FIND_OBJECT].st_value;
	unsigned char code[LONGEST_CALLER_BYTES];

	if (!callee || caller->st_size > sizeof(code) ||
	    !elf_read_code(executable->file, caller->st_value, code, caller->st_size))
		return (struct unwinder_call){0};
	for (size_t at = 0; at + PATCH_BYTES <= caller->st_size; at += IS_ARM64 ? PATCH_BYTES : 1) {
		uint64_t bytes = 0;

		memcpy(&bytes, code + at, PATCH_BYTES);
		if (is_direct_call(bytes) && branch_target(caller->st_value + at, bytes) == callee)
			return (struct unwinder_call){
				INTERCEPTED_AT_CALL,
				{executable->bias + caller->st_value + at, bytes,
				 .destination = executable->bias + callee, .size = PATCH_BYTES}};
	}
	return (struct unwinder_call){0};
}

/* arm64 lets no instruction but a branch or a no-op be changed under running threads. */
static struct unwinder_call intercept_entry(const struct remote *remote, uint64_t function)
{
	enum { REX_B = 0x41, PUSH = 0x50, BREAKPOINT = 0xcc };
	static const char marker[] = {'\xf3', '\x0f', '\x1e', '\xfa'};
	unsigned char code[sizeof(marker) + PATCH_BYTES];

	if (IS_ARM64 || !function || !remote_read(remote, function, code, sizeof(code)))
		return (struct unwinder_call){0};

	size_t at = memcmp(code, marker, sizeof(marker)) == 0 ? sizeof(marker) : 0;
	struct detour detour = {function + at, .destination = function + at, .size = PATCH_BYTES,
				.displaced_bytes = code[at] == REX_B ? 2 : 1};

	/* When another tool takes its breakpoint out, our jump would lead elsewhere. */
	if ((code[at + detour.displaced_bytes - 1] & ~7) != PUSH ||
	    memchr(code + at, BREAKPOINT, PATCH_BYTES))
		return (struct unwinder_call){0};
	memcpy(&detour.before, code + at, PATCH_BYTES);
	return (struct unwinder_call){INTERCEPTED_AT_ENTRY, detour};
}

static bool note_function(void *context, const char *name, const GElf_Sym *symbol)
{
	struct executable *executable = context;

	for (size_t i = 0; symbol->st_shndx != SHN_UNDEF && i < OWN_FUNCTIONS; i++)
		if (GELF_ST_TYPE(symbol->st_info) == STT_FUNC &&
		    strcmp(name, own_function_names[i]) == 0)
			executable->functions[i] = *symbol;
	return true;
}

static struct elf_file *open_debug_file(pid_t pid, const struct elf_file *file)
{
	char *path CLEANUP(free) = proc_executable_path(pid);
	int root_fd CLEANUP(close) = proc_open_root(pid);

	return (path ? debug_file_open(file, path, root_fd) : NULL) ?: embedded_symbols_open(file);
}

/* Sets its functions and the callbacks, and returns whether it has any of those. */
static bool search_symbols(pid_t pid, struct executable *executable, struct unwinder_calls *calls)
{
	struct elf_file *debug CLEANUP(elf_file_free) =
		elf_next_section_named(executable->file, NULL, ".symtab", &(GElf_Shdr){0})
			? NULL
			: open_debug_file(pid, executable->file);
	bool has_callback = false;

	elf_each_symbol(debug ?: executable->file, note_function, executable);
	for (size_t i = 0; i < KNOWN_UNWINDERS; i++) {
		if (!executable->functions[i].st_value)
			continue;
		calls->callbacks[i] = executable->bias + executable->functions[i].st_value;
		has_callback = true;
	}
	return has_callback;
}

/* Rust's library imports dl_iterate_phdr only to name frames, and a symbol table can be huge. */
static bool may_link_unwinder(const struct elf_file *file)
{
	return elf_section_has_text(file, ".dynstr", "dl_iterate_phdr") && !elf_is_by_rustc(file);
}

static bool has_library_that_iterates(const struct remote *remote)
{
	struct dynamic_symbols library;

	VEC_FOR (mapping, remote->mappings)
		if (mapping->is_code &&
		    (strstr(mapping->path, LIBUNWIND_NAME) || strstr(mapping->path, LIBGCC_NAME)) &&
		    dynamic_symbols_read(&library, remote, mapping) &&
		    dynamic_symbols_mention(&library, "dl_iterate_phdr"))
			return true;
	return false;
}

/* Returns how many copies are loaded. With dlmopen there are several, and some can be unloaded. */
static size_t find_libc(const struct remote *remote, struct dynamic_symbols *libc)
{
	struct dynamic_symbols candidate;
	size_t count = 0;

	VEC_FOR (mapping, remote->mappings) {
		if (!mapping->is_code || !is_c_library(mapping->path) ||
		    !dynamic_symbols_read(&candidate, remote, mapping))
			continue;
		count += count == 0 || candidate.bias != libc->bias;
		*libc = candidate;
	}
	return count;
}

static struct unwinder_calls search_static_program(const struct remote *remote,
						   struct executable *executable)
{
	const GElf_Sym *iterate = &executable->functions[OWN_ITERATE_PHDR];
	struct unwinder_calls calls = {0};

	if (search_symbols(remote->pid, executable, &calls) && iterate->st_value)
		calls.by_kind[DETOUR_ITERATE_PHDR] =
			intercept_entry(remote, executable->bias + iterate->st_value);
	calls.by_kind[DETOUR_FIND_OBJECT] = intercept_call(executable);
	if (executable->functions[OWN_ERRNO_LOCATION].st_value)
		calls.errno_location =
			executable->bias + executable->functions[OWN_ERRNO_LOCATION].st_value;
	return calls;
}

/* `globals` is glibc's _rtld_global_ro, or NULL. */
static struct unwinder_calls search_dynamic_program(const struct remote *remote,
						    struct executable *executable,
						    const Elf64_Sym *globals)
{
	struct unwinder_calls calls = {0};
	struct dynamic_symbols libc;
	size_t libc_count = find_libc(remote, &libc);
	Elf64_Sym found;

	if (libc_count > 0 && dynamic_symbols_find(&libc, "__errno_location", &found))
		calls.errno_location = found.st_value;
	if (libc_count > 0 && globals)
		calls.by_kind[DETOUR_FIND_OBJECT] = intercept_pointer(&libc, globals);

	/* Without _dl_find_object, any libgcc that is loaded later will iterate. */
	bool iterates = calls.by_kind[DETOUR_FIND_OBJECT].interception == NOT_INTERCEPTED;

	if (may_link_unwinder(executable->file))
		iterates |= search_symbols(remote->pid, executable, &calls);
	if (libc_count == 1 && (iterates || has_library_that_iterates(remote)) &&
	    dynamic_symbols_find(&libc, "dl_iterate_phdr", &found))
		calls.by_kind[DETOUR_ITERATE_PHDR] = intercept_entry(remote, found.st_value);
	return calls;
}

struct unwinder_calls find_unwinder_calls(const struct remote *remote)
{
	struct proc_path path = proc_live_path(remote->pid, "exe");
	struct elf_file *file CLEANUP(elf_file_free) =
		elf_file_open(open_regular(path.text), path.text, &(struct error){0});
	uint64_t entry = proc_auxiliary_value(remote->pid, AT_ENTRY);
	uint64_t linker_base = proc_auxiliary_value(remote->pid, AT_BASE);
	struct dynamic_symbols linker;
	Elf64_Sym globals;

	if (!file || !entry)
		return (struct unwinder_calls){0};

	struct executable executable = {file, .bias = entry - file->header.e_entry};
	/* With no base, the dynamic linker may still have been run as the executable. */
	bool has_globals =
		dynamic_symbols_read(&linker, remote,
				     mapping_at(&remote->mappings, linker_base ?: entry)) &&
		dynamic_symbols_find(&linker, "_rtld_global_ro", &globals);

	return linker_base || has_globals
		       ? search_dynamic_program(remote, &executable, has_globals ? &globals : NULL)
		       : search_static_program(remote, &executable);
}
