/*
 * A stapsdt note holds three addresses (the site, the .stapsdt.base section, the semaphore) and
 * three strings (provider, name, arguments). Notes are not loaded, so tools that move code after
 * linking leave them stale; the distance that .stapsdt.base has moved corrects for that.
 *
 * Linkers also leave notes behind for code that they discarded, with an address near zero. A
 * breakpoint in the wrong place would corrupt the target, so a site counts only if the file really
 * has a no-op there.
 */
#include "notes.h"

#include <gelf.h>
#include <string.h>

enum { NT_STAPSDT = 3, NT_RUST_PERF_SITE = 0x52500001, NT_RUST_PERF_PLACE = 0x52500002 };

struct side_note {
	uint64_t address;
	uint16_t patch_distance;
	uint16_t float_arguments;
	char hidden[8];
};

struct place_note {
	uint64_t address;
	const char *text;
};

/* What was last read of the code. Each site is looked at several times, and the next is near. */
struct recent_code {
	bool is_read;
	uint64_t start;
	char bytes[1024];
};

struct reader {
	const struct elf_file *file;
	struct recent_code *recent;
	uint64_t base_address;
	VEC(struct side_note) side_notes;
	VEC(struct place_note) places;
	struct site_list *list;
};

/* The unread part of a note. */
struct cursor {
	const char *at;
	size_t left;
};

static bool take_bytes(struct cursor *cursor, void *to, size_t size)
{
	if (cursor->left < size)
		return false;
	memcpy(to, cursor->at, size);
	cursor->at += size;
	cursor->left -= size;
	return true;
}

static const char *take_string(struct cursor *cursor)
{
	const char *text = cursor->at;
	size_t length = strnlen(text, cursor->left);

	if (length == cursor->left)
		return NULL;
	cursor->at += length + 1;
	cursor->left -= length + 1;
	return text;
}

static bool read_code(const struct reader *reader, uint64_t address, void *to, size_t size)
{
	enum { BYTES_BEFORE = 16 };
	struct recent_code *recent = reader->recent;

	if (!recent->is_read || address - recent->start > sizeof(recent->bytes) - size) {
		recent->start = address - BYTES_BEFORE;
		recent->is_read = elf_read_code(reader->file, recent->start, recent->bytes,
						sizeof(recent->bytes));
	}
	/* At the edge of a section. */
	if (!recent->is_read)
		return elf_read_code(reader->file, address, to, size);
	memcpy(to, recent->bytes + (address - recent->start), size);
	return true;
}

static bool code_matches(const struct reader *reader, uint64_t address, const char *bytes,
			 size_t size)
{
	char code[16];

	return read_code(reader, address, code, size) && memcmp(code, bytes, size) == 0;
}

static bool is_nop_prefix(const struct reader *reader, uint64_t address)
{
	return code_matches(reader, address, "\x66", 1) || code_matches(reader, address, "\x2e", 1);
}

/* Prefixes, and then 90 or one of the forms of 0f 1f that the makers recommend. */
static uint8_t x86_nop_bytes(const struct reader *reader, uint64_t address)
{
	enum { MOST_PREFIXES = 7, LONGEST_UNPREFIXED = 8 };
	static const struct {
		const char *bytes;
		uint8_t size;
	} nops[] = {
		{"\x90", 1},
		{"\x0f\x1f\x00", 3},
		{"\x0f\x1f\x40\x00", 4},
		{"\x0f\x1f\x44\x00\x00", 5},
		{"\x0f\x1f\x80\x00\x00\x00\x00", 7},
		{"\x0f\x1f\x84\x00\x00\x00\x00\x00", 8},
	};

	/* The tail of a longer one, as padding is, must get no breakpoint. */
	bool may_be_a_tail = is_nop_prefix(reader, address - 1);

	for (uint8_t prefixes = 0; prefixes <= MOST_PREFIXES; prefixes++, address++) {
		for (size_t i = 0; i < COUNT_OF(nops); i++)
			if (code_matches(reader, address, nops[i].bytes, nops[i].size))
				return may_be_a_tail && nops[i].size == LONGEST_UNPREFIXED
					       ? 0
					       : prefixes + nops[i].size;
		if (!is_nop_prefix(reader, address))
			break;
	}
	return 0;
}

/* 0 if there is no no-op. */
static uint8_t nop_bytes_at(const struct reader *reader, uint64_t address)
{
	switch (reader->file->header.e_machine) {
	case EM_X86_64:
	case EM_386:
		return x86_nop_bytes(reader, address);
	case EM_AARCH64:
		return code_matches(reader, address, "\x1f\x20\x03\xd5", 4) ? 4 : 0;
	default:
		return 1;
	}
}

static bool read_side_note(struct reader *reader, struct cursor cursor)
{
	struct side_note note = {0};
	const char *hidden = NULL;

	if (take_bytes(&cursor, &note.address, 8) && take_bytes(&cursor, &note.patch_distance, 2) &&
	    take_bytes(&cursor, &note.float_arguments, 2))
		hidden = take_string(&cursor);
	if (!hidden || strlen(hidden) >= sizeof(note.hidden))
		return false;
	memcpy(note.hidden, hidden, strlen(hidden));
	*VEC_ADD(reader->side_notes) = note;
	return true;
}

static bool read_place_note(struct reader *reader, struct cursor cursor)
{
	struct place_note *note = VEC_ADD(reader->places);

	return take_bytes(&cursor, &note->address, 8) && (note->text = take_string(&cursor));
}

static char *place_of(const struct reader *reader, uint64_t noted_address)
{
	const struct place_note *note = VEC_FIND(reader->places, address, noted_address);

	return note ? copy_string(note->text) : NULL;
}

static void apply_side_note(const struct reader *reader, uint64_t noted_address, struct site *site)
{
	const struct side_note *note = VEC_FIND(reader->side_notes, address, noted_address);

	if (!note)
		return;
	site->patch_distance = note->patch_distance;
	site->float_arguments = note->float_arguments;
	memcpy(site->hidden, note->hidden, sizeof(site->hidden));
}

static bool read_site_note(struct reader *reader, struct cursor cursor)
{
	size_t width = reader->file->header.e_ident[EI_CLASS] == ELFCLASS64 ? 8 : 4;
	uint64_t address = 0;
	uint64_t base = 0;
	uint64_t semaphore = 0;

	if (!take_bytes(&cursor, &address, width) || !take_bytes(&cursor, &base, width) ||
	    !take_bytes(&cursor, &semaphore, width))
		return false;

	const char *provider = take_string(&cursor);
	const char *name = take_string(&cursor);
	const char *arguments = take_string(&cursor);

	if (!provider || !name)
		return false;

	uint64_t moved = base && reader->base_address ? reader->base_address - base : 0;
	struct site site = {.address = address + moved};
	char first_byte;

	if (!elf_file_offset(reader->file, site.address, PF_X, &site.file_offset) ||
	    !read_code(reader, site.address, &first_byte, 1))
		return true;
	site.nop_bytes = nop_bytes_at(reader, site.address);
	if (!site.nop_bytes) {
		*VEC_ADD(reader->list->misplaced) = format_string("%s:%s", provider, name);
		return true;
	}
	if (semaphore && semaphore % 2 == 0 &&
	    elf_file_offset(reader->file, semaphore + moved, PF_W, &site.semaphore_file_offset))
		site.semaphore_address = semaphore + moved;
	site.has_long_nop = reader->file->header.e_machine == EM_X86_64 && site.nop_bytes == 1 &&
			    code_matches(reader, site.address + 1,
					 "\x66\x2e\x0f\x1f\x84\x00\x00\x00\x00\x00", 10);
	site.provider = copy_string(provider);
	site.name = copy_string(name);
	site.arguments = copy_string(arguments ? arguments : "");
	site.place = place_of(reader, address);
	apply_side_note(reader, address, &site);
	*VEC_ADD(reader->list->sites) = site;
	return true;
}

struct note_kind {
	const char *section;
	const char *owner;
	uint32_t type;
	bool (*read)(struct reader *reader, struct cursor cursor);
};

static bool read_notes_in(struct reader *reader, Elf_Data *data, const struct note_kind *kind)
{
	const char *bytes = data->d_buf;

	for (size_t offset = 0; offset < data->d_size;) {
		GElf_Nhdr note;
		size_t owner_at;
		size_t body_at;

		offset = gelf_getnote(data, offset, &note, &owner_at, &body_at);
		if (offset == 0 ||
		    reader->list->sites.count + reader->list->misplaced.count > MAX_SITES_IN_FILE)
			return false;
		if (note.n_type == kind->type && note.n_namesz == strlen(kind->owner) + 1 &&
		    memcmp(bytes + owner_at, kind->owner, note.n_namesz) == 0 &&
		    !kind->read(reader, (struct cursor){bytes + body_at, note.n_descsz}))
			return false;
	}
	return true;
}

static bool read_notes(struct reader *reader, const struct note_kind *kind)
{
	GElf_Shdr header;

	for (Elf_Scn *section = NULL;
	     (section = elf_next_section_named(reader->file, section, kind->section, &header));) {
		if (header.sh_type != SHT_NOTE)
			continue;

		Elf_Data *data = elf_getdata(section, NULL);

		if (!data || !read_notes_in(reader, data, kind))
			return false;
	}
	return true;
}

static int compare_sites(const void *left, const void *right)
{
	const struct site *a = left;
	const struct site *b = right;
	int order = strcmp(a->provider, b->provider);

	if (order == 0)
		order = strcmp(a->name, b->name);
	return order ? order : COMPARE(a->address, b->address);
}

static int compare_texts(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static void site_free(struct site *site)
{
	free(site->provider);
	free(site->name);
	free(site->arguments);
	free(site->place);
}

/* Folding identical functions leaves several notes on one site. */
static void drop_repeats(struct site_list *list)
{
	size_t kept = 0;

	VEC_FOR (site, list->sites) {
		if (kept > 0 && compare_sites(site, &list->sites.items[kept - 1]) == 0)
			site_free(site);
		else
			list->sites.items[kept++] = *site;
	}
	list->sites.count = kept;
}

int notes_read(const struct elf_file *file, const char *path, struct site_list *list,
	       struct error *err)
{
	static const struct note_kind side = {".note.rust_perf", "rust_perf", NT_RUST_PERF_SITE,
					      read_side_note};
	static const struct note_kind place = {".note.rust_perf", "rust_perf", NT_RUST_PERF_PLACE,
					       read_place_note};
	static const struct note_kind standard = {".note.stapsdt", "stapsdt", NT_STAPSDT,
						  read_site_note};
	struct reader reader = {.file = file, .recent = &(struct recent_code){0}, .list = list};
	GElf_Shdr section;

	*list = (struct site_list){0};
	if (elf_next_section_named(file, NULL, ".stapsdt.base", &section))
		reader.base_address = section.sh_addr;

	bool is_whole = read_notes(&reader, &side) && read_notes(&reader, &place);

	VEC_SORT_BY(reader.places, address);
	VEC_SORT_BY(reader.side_notes, address);
	is_whole = is_whole && read_notes(&reader, &standard);
	VEC_FREE(reader.side_notes);
	VEC_FREE(reader.places);
	if (!is_whole) {
		bool is_too_large = list->sites.count + list->misplaced.count > MAX_SITES_IN_FILE;

		site_list_free(list);
		if (is_too_large)
			return fail_with(err, "build it with fewer probes",
					 "cannot read %s: it has more than %d probe sites", path,
					 MAX_SITES_IN_FILE);
		return fail_with(err, "build or copy the file again",
				 "cannot read %s: its probe notes are damaged", path);
	}
	site_list_sort(list);
	drop_repeats(list);
	VEC_SORT(list->misplaced, compare_texts);
	list->has_lost_notes =
		list->sites.count == 0 && (reader.base_address || elf_has_section(file, ".probes"));
	return 0;
}

void site_list_free(struct site_list *list)
{
	VEC_FOR (site, list->sites)
		site_free(site);
	VEC_FREE(list->sites);
	string_list_free(&list->misplaced);
}

static bool sites_are_same_probe(const struct site *a, const struct site *b)
{
	return strcmp(a->name, b->name) == 0 && strcmp(a->provider, b->provider) == 0;
}

struct site *site_list_find(const struct site_list *list, const char *provider, const char *name,
			    size_t *count)
{
	struct site first = {.provider = (char *)provider, .name = (char *)name};
	size_t at = VEC_LOWER_BOUND(site, list->sites, compare_sites(site, &first) < 0);

	*count = 0;
	while (at + *count < list->sites.count &&
	       sites_are_same_probe(&list->sites.items[at + *count], &first))
		++*count;
	return *count ? &list->sites.items[at] : NULL;
}

bool site_list_has_misplaced(const struct site_list *list, const char *provider, const char *name)
{
	char *id CLEANUP(free) =
		list->misplaced.count ? format_string("%s:%s", provider, name) : NULL;

	return id && bsearch(&id, list->misplaced.items, list->misplaced.count, sizeof(id),
			     compare_texts);
}

void site_list_sort(struct site_list *list)
{
	VEC_SORT(list->sites, compare_sites);
}
