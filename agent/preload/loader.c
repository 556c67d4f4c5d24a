#include "agent/preload/loader.h"

#include <errno.h>
#include <fcntl.h>

#include "agent/machine/stub.h"
#include "agent/preload/patcher.h"
#include "agent/runtime/text.h"

/* The agent imports only data, and weakly, so that it loads under any libc. */
extern struct r_debug exported_debug __asm__("_r_debug")
	__attribute__((weak, visibility("default")));
extern uintptr_t *initial_stack __asm__("__libc_stack_end")
	__attribute__((weak, visibility("default")));

/* From version 2, each namespace of dlmopen has one. */
struct namespace_debug {
	struct r_debug base;
	const struct namespace_debug *next;
};

static const struct namespace_debug *first_namespace;
static uintptr_t hooked_page;

bool loader_begin(void)
{
	if (!&exported_debug || !&initial_stack || !exported_debug.r_map)
		return false;
	/* A program that names _r_debug itself has a stale copy under that name. */
	first_namespace = (const void *)(dynamic_value(exported_debug.r_map, DT_DEBUG)
						 ?: (uintptr_t)&exported_debug);
	return true;
}

char **initial_environment(void)
{
	return (char **)initial_stack + 1 + *initial_stack + 1;
}

uintptr_t auxiliary_value(uintptr_t type)
{
	const uintptr_t *at = (const uintptr_t *)initial_environment();

	while (*at)
		at++;
	/* unsetenv leaves more than one NULL. */
	while (!*at)
		at++;
	while (*at && *at != type)
		at += 2;
	return *at ? at[1] : 0;
}

static const struct namespace_debug *namespace_after(const struct namespace_debug *namespace)
{
	return first_namespace->base.r_version >= 2 ? namespace->next : NULL;
}

void loader_each_object(object_visitor *visit)
{
	for (const struct namespace_debug *at = first_namespace; at; at = namespace_after(at))
		for (const struct link_map *map = at->base.r_map; map; map = map->l_next)
			visit(map, at == first_namespace);
}

const struct link_map *loader_executable(void)
{
	return first_namespace->base.r_map;
}

bool loader_is_consistent(void)
{
	for (const struct namespace_debug *at = first_namespace; at; at = namespace_after(at))
		if (at->base.r_state != RT_CONSISTENT)
			return false;
	return true;
}

bool loader_call_on_changes(void (*hook)(void))
{
	unsigned char *function = (unsigned char *)first_namespace->base.r_brk;
	const struct link_map *map = loader_executable();
	struct loaded_object linker;

	while (map && map->l_addr != first_namespace->base.r_ldbase)
		map = map->l_next;
	if (!map || !loader_describe(map, &linker) ||
	    !is_mapped_as(&linker, (uintptr_t)function, 1, PF_X))
		return false;

	unsigned char *body = empty_function_body(function, hook);
	bool can_write = body && protect_code(&linker, true);

	if (can_write) {
		write_jump(body, hook);
		hooked_page = page_start((uintptr_t)body);
	}
	if (body)
		protect_code(&linker, false);
	return can_write;
}

uintptr_t loader_hooked_page(void)
{
	return hooked_page;
}

uintptr_t dynamic_value(const struct link_map *map, long tag)
{
	for (const ElfW(Dyn) *entry = map->l_ld; entry && entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag == tag)
			return entry->d_un.d_val;
	return 0;
}

/* The dynamic linker turns some of these into addresses, unless the section is read-only. */
const void *dynamic_table(const struct link_map *map, long tag)
{
	uintptr_t value = dynamic_value(map, tag);

	return (const void *)(value && value < map->l_addr ? map->l_addr + value : value);
}

/* With a system call that the dynamic linker makes too. An ELF header is no file's name. */
bool is_readable(uintptr_t address)
{
	long fd = safe_syscall(SYS_openat, -1, (long)address, O_RDONLY | O_CLOEXEC | O_PATH, 0, 0);

	safe_close(fd);
	return fd != -EFAULT && fd != SANDBOX_REFUSAL;
}

static bool has_header_at(const struct link_map *map, uintptr_t address,
			  struct loaded_object *object)
{
	const ElfW(Ehdr) *header = (const void *)address;

	if (!address || !is_readable(address) || !bytes_equal(header, ELFMAG, SELFMAG))
		return false;
	*object = (struct loaded_object){map->l_addr, (const void *)(address + header->e_phoff),
					 header->e_phnum};
	/* BOLT and patchelf move them to a later segment, which lies as far in as it does in the
	 * file. */
	if (header->e_phoff >= runtime.page_bytes &&
	    (!is_readable((uintptr_t)object->segments) ||
	     !is_readable((uintptr_t)(object->segments + object->segment_count) - 1)))
		return false;
	for (size_t i = 0; i < object->segment_count; i++)
		if (object->segments[i].p_type == PT_DYNAMIC)
			return map->l_addr + object->segments[i].p_vaddr == (uintptr_t)map->l_ld;
	return false;
}

bool loader_describe(const struct link_map *map, struct loaded_object *object)
{
	/* A file that is not linked at 0 has its symbols in its first page. */
	if (has_header_at(map, map->l_addr, object) ||
	    has_header_at(map, page_start((uintptr_t)dynamic_table(map, DT_SYMTAB)), object) ||
	    has_header_at(map, page_start((uintptr_t)dynamic_table(map, DT_GNU_HASH)), object))
		return true;
	*object = (struct loaded_object){map->l_addr, (const void *)auxiliary_value(AT_PHDR),
					 auxiliary_value(AT_PHNUM)};
	return map == loader_executable();
}
