#include "agent/preload/objects.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "agent/preload/libc_hooks.h"
#include "agent/preload/patcher.h"
#include "agent/preload/unwind_hooks.h"
#include "agent/runtime/memory.h"
#include "agent/runtime/text.h"

enum { MAX_OBJECTS = 4096 };

struct known_object {
	/* Together these tell one object from another. */
	const struct link_map *map;
	uint64_t name_hash;
	/* With no segments, it is left alone. */
	struct loaded_object object;
	struct rebinding rebinding;
	bool is_in_first_namespace;
	bool is_loaded;
	bool is_hooked;
};

static struct known_object objects[MAX_OBJECTS];
static size_t object_count;
/* The objects from here on are new to rust_perf. */
static size_t first_new;

static uint64_t hash_of_name(const char *name)
{
	uint64_t hash = 0;

	for (; *name; name++)
		hash = hash_mix(hash, (unsigned char)*name);
	return hash;
}

/* Without the loader's hook, an object can be unloaded and loaded again between two looks. */
static bool is_as_we_left_it(const struct known_object *known)
{
	void *const *slot = known->rebinding.slot;

	if (!known->object.segments || known->map == loader_executable())
		return true;
	if (known->object.bias != known->map->l_addr)
		return false;
	if (loader_hooked_page() ||
	    (is_patched(&known->object) && !has_lost_patches(&known->object)))
		return true;
	/* The program may have changed that slot itself, so it is the last resort. */
	return !has_lost_patches(&known->object) &&
	       (!slot || (is_mapped_as(&known->object, (uintptr_t)slot, sizeof(*slot), PF_R) &&
			  *slot == known->rebinding.function));
}

static struct known_object *find_known(const struct link_map *map)
{
	uint64_t name_hash = hash_of_name(map->l_name);

	for (struct known_object *known = objects; known < objects + object_count; known++)
		if (known->map == map && known->name_hash == name_hash)
			return known;
	return NULL;
}

static void mark_if_known(const struct link_map *map, bool is_in_first_namespace)
{
	struct known_object *known = find_known(map);

	if (known)
		known->is_loaded = is_as_we_left_it(known);
}

static void forget_unloaded_objects(void)
{
	size_t kept = 0;

	loader_each_object(mark_if_known);
	for (struct known_object *known = objects; known < objects + object_count; known++) {
		if (known->is_loaded) {
			known->is_loaded = false;
			objects[kept++] = *known;
			continue;
		}
		if (known->object.segments)
			forget_patches(&known->object);
	}
	first_new = object_count = kept;
}

/* Its system calls have no hooks either. */
static void leave_out(enum notice_kind kind, const char *name)
{
	runtime.shared->page_trust.is_forbidden = true;
	post_notice(kind, name);
}

static void add_if_new(const struct link_map *map, bool is_in_first_namespace)
{
	if (find_known(map))
		return;
	if (object_count == MAX_OBJECTS)
		leave_out(NOTICE_FILE_UNSEEN, map->l_name);
	else
		objects[object_count++] =
			(struct known_object){.map = map,
					      .name_hash = hash_of_name(map->l_name),
					      .is_in_first_namespace = is_in_first_namespace};
}

static const char *name_of(const struct known_object *known)
{
	return *known->map->l_name ? known->map->l_name : "the executable";
}

/* -1 has rust_perf find the file by its address. */
static int open_object(const struct link_map *map)
{
	/* A program that was started through the dynamic linker has that one as its executable. */
	const char *path = *map->l_name		      ? map->l_name
			   : auxiliary_value(AT_BASE) ? "/proc/self/exe"
						      : NULL;
	long fd = path ? safe_syscall(SYS_openat, AT_FDCWD, (long)path,
				      O_RDONLY | O_CLOEXEC | O_NONBLOCK, 0, 0)
		       : -1;

	return fd < 0 ? -1 : (int)fd;
}

/* Returns the mapped reply, or NULL. */
static void *ask_about(struct client *client, const struct known_object *known,
		       struct request *request, struct reply *reply)
{
	int file = open_object(known->map);

	request->address = (uintptr_t)known->object.segments;

	void *mapped = client_ask(client, request, file, reply);

	if (client->has_given_up || (reply->size_bytes && !mapped))
		leave_out(NOTICE_FILE_UNSEEN, name_of(known));
	safe_close(file);
	return mapped;
}

/* Returns whether any file of the run has hooks. */
static bool show_object(struct client *client, struct known_object *known)
{
	const struct link_map *map = known->map;
	struct reply reply;

	/* The vDSO has a name, but is no file. Other namespaces have a stand-in for the linker. */
	if ((*map->l_name && !text_contains(map->l_name, "/")) || map->l_ld == _DYNAMIC ||
	    !map->l_ld)
		return false;
	if (!loader_describe(map, &known->object)) {
		known->object = (struct loaded_object){0};
		leave_out(NOTICE_FILE_UNSEEN, name_of(known));
		return false;
	}
	ask_about(client, known, &(struct request){.kind = REQUEST_FILE}, &reply);
	return reply.has_hooks;
}

/* Where another tracer has changed the code, it asks for patches without those hooks. */
static void fetch_patches(struct client *client, const struct known_object *known)
{
	struct request request = {.kind = REQUEST_PATCHES};
	struct patch_file *patches;
	struct reply reply;

	while ((patches = ask_about(client, known, &request, &reply))) {
		uint32_t taken_before = request.taken_count;

		/* rust_perf may have patched it from outside while we waited. */
		bool is_done = is_patched(&known->object);

		if (!is_done && patch_object(&known->object, patches, reply.inode, &request))
			return;
		safe_munmap(patches, reply.size_bytes);
		if (is_done)
			return;
		if (request.taken_count == taken_before) {
			leave_out(NOTICE_FILE_UNPATCHED, name_of(known));
			return;
		}
	}
}

void patch_new_objects(struct client *client)
{
	bool has_hooks = false;

	forget_unloaded_objects();
	if (!tracer_is_there())
		return;
	loader_each_object(add_if_new);
	if (first_new == object_count)
		return;
	check_filters_are_known();
	for (size_t i = first_new; i < object_count; i++)
		has_hooks |= show_object(client, &objects[i]);
	for (size_t i = first_new; has_hooks && i < object_count; i++)
		if (objects[i].object.segments && !is_patched(&objects[i].object))
			fetch_patches(client, &objects[i]);
	if (has_hooks && first_new > 0)
		client_ask(client, &(struct request){.kind = REQUEST_UPDATE}, -1,
			   &(struct reply){0});
}

const struct loaded_object *object_with_bias(uintptr_t bias)
{
	for (const struct known_object *known = objects; known < objects + object_count; known++)
		if (known->object.segments && known->object.bias == bias)
			return &known->object;
	return NULL;
}

static struct import_hook choose_hook(const char *name)
{
	struct import_hook hook = choose_libc_hook(name);

	return hook.function || !runtime.recording.has_calls ? hook : choose_unwind_hook(name);
}

void hook_new_objects(void)
{
	for (struct known_object *known = objects; known < objects + object_count; known++) {
		if (known->is_hooked || !known->object.segments || !known->is_in_first_namespace)
			continue;
		/* A program built with -pg has one of its own, which later libraries would call. */
		if (known->map == loader_executable())
			hide_export(known->map, &known->object, "__gmon_start__");
		known->rebinding = rebind_imports(known->map, &known->object, choose_hook);
		known->is_hooked = true;
	}
}
