#include "agent/preload/objects.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "agent/calls/call_hooks.h"
#include "agent/preload/libc_hooks.h"
#include "agent/runtime/memory.h"
#include "agent/runtime/patcher.h"
#include "agent/runtime/text.h"

enum { MAX_OBJECTS = 4096 };

struct known_object {
	/* Together these tell one object from another. */
	const struct link_map *map;
	uint64_t name_hash;
	/* With no segments, it is left alone. */
	struct loaded_object object;
	/* A mapping of its own. NULL unless it is instrumented. */
	const struct call_plan *plan;
	struct rebinding rebinding;
	/* It has its patches for the spans before this one. */
	uint32_t span_count;
	bool has_sites;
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

	return !known->object.segments ||
	       (known->object.bias == known->map->l_addr &&
		(loader_hooked_page() || patches_are_in_place(&known->object)) &&
		(!slot || (is_mapped_as(&known->object, (uintptr_t)slot, sizeof(*slot), PF_R) &&
			   *slot == known->rebinding.function)));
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
		forget_patches(&known->object);
		if (known->plan)
			call_hooks_remove_object(known->plan);
	}
	first_new = object_count = kept;
}

static void add_if_new(const struct link_map *map, bool is_in_first_namespace)
{
	if (find_known(map))
		return;
	if (object_count == MAX_OBJECTS)
		post_notice(NOTICE_FILE_UNSEEN, map->l_name);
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

/* `file` may be -1. Returns the mapped reply, or NULL. */
static void *ask_about(struct client *client, const struct known_object *known, int file,
		       enum request_kind kind, struct reply *reply)
{
	struct request request = {.kind = kind,
				  .is_executable = known->map == loader_executable(),
				  .first_span = known->span_count,
				  .address = (uintptr_t)known->object.segments};
	void *mapped = client_ask(client, &request, file, reply);

	if (client->has_given_up || (reply->size_bytes && !mapped))
		post_notice(NOTICE_FILE_UNSEEN, name_of(known));
	return mapped;
}

static void fetch_patches(struct client *client, struct known_object *known, int file)
{
	struct reply reply;
	struct patch_file *patches = ask_about(client, known, file, REQUEST_PATCHES, &reply);

	known->has_sites = reply.has_sites;
	known->span_count = reply.span_count;
	if (!patches ||
	    patch_object(&known->object, patches, reply.size_bytes, known < objects + first_new))
		return;
	post_notice(NOTICE_FILE_UNPATCHED, name_of(known));
	safe_munmap(patches, reply.size_bytes);
}

static void fetch_call_plan(struct client *client, struct known_object *known, int file)
{
	struct reply reply;
	const struct call_plan *plan = ask_about(client, known, file, REQUEST_CALL_PLAN, &reply);

	if (plan && call_hooks_add_object(plan, &known->object))
		known->plan = plan;
	/* Only its start-up code tells us, in time, that a late object is relocated. */
	if (plan && (!known->plan || (first_new > 0 && !dynamic_value(known->map, DT_INIT)) ||
		     !known->is_in_first_namespace))
		post_notice(NOTICE_CALLS_UNHOOKED, name_of(known));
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

static void prepare_object(struct client *client, struct known_object *known)
{
	const struct link_map *map = known->map;

	/* The vDSO has a name, but is no file. Other namespaces have a stand-in for the linker. */
	if ((*map->l_name && !text_contains(map->l_name, "/")) || map->l_ld == _DYNAMIC ||
	    !map->l_ld)
		return;
	if (!loader_describe(map, &known->object)) {
		known->object = (struct loaded_object){0};
		post_notice(NOTICE_FILE_UNSEEN, name_of(known));
		return;
	}

	int file = open_object(map);

	fetch_patches(client, known, file);
	if (runtime.recording.has_calls && !client->has_given_up)
		fetch_call_plan(client, known, file);
	safe_close(file);
}

void patch_new_objects(struct client *client)
{
	uint32_t span_count = 0;

	forget_unloaded_objects();
	if (!tracer_is_there())
		return;
	loader_each_object(add_if_new);
	if (first_new == object_count)
		return;
	check_filters_are_known();
	for (size_t i = first_new; i < object_count; i++) {
		prepare_object(client, &objects[i]);
		span_count =
			objects[i].span_count > span_count ? objects[i].span_count : span_count;
	}
	for (struct known_object *known = objects; known < objects + object_count; known++) {
		if (!known->has_sites || known->span_count >= span_count)
			continue;

		/* An older name may lead elsewhere by now. */
		int file = known >= objects + first_new || !*known->map->l_name
				   ? open_object(known->map)
				   : -1;

		fetch_patches(client, known, file);
		safe_close(file);
	}
}

static struct import_hook choose_hook(const char *name, const void *plan)
{
	struct import_hook hook = choose_libc_hook(name, NULL);

	return hook.function || !runtime.recording.has_calls ? hook : choose_call_hook(name, plan);
}

void hook_new_objects(void)
{
	for (struct known_object *known = objects; known < objects + object_count; known++) {
		if (known->is_hooked || !known->object.segments || !known->is_in_first_namespace)
			continue;
		/* A program built with -pg has one of its own, which later libraries would call. */
		if (known->map == loader_executable())
			hide_export(known->map, &known->object, "__gmon_start__");
		known->rebinding =
			rebind_imports(known->map, &known->object, choose_hook, known->plan);
		known->is_hooked = true;
	}
}
