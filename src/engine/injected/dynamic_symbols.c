#include "engine/injected/dynamic_symbols.h"

#include <string.h>

/* The process can write anything in its tables, so each walk has a limit. */
enum {
	MOST_SEGMENTS = 32,
	MOST_DYNAMIC_ENTRIES = 128,
	LONGEST_CHAIN = 256,
	LONGEST_NAME_BYTES = 64,
	MOST_NAME_BYTES = 1 << 20,
};

/* The mapping of the file's start, at or before this one. */
static const struct mapping *head_of(const mapping_list *mappings, const struct mapping *mapping)
{
	for (size_t i = (size_t)(mapping - mappings->items) + 1; i-- > 0;)
		if (mappings->items[i].inode == mapping->inode && !mappings->items[i].file_offset)
			return &mappings->items[i];
	return NULL;
}

/* Sets the bias, and returns the address of the dynamic section, or 0. */
static uint64_t find_dynamic_section(struct dynamic_symbols *table, uint64_t head)
{
	Elf64_Phdr segments[MOST_SEGMENTS];
	Elf64_Ehdr header;
	uint64_t dynamic = 0;

	if (!remote_read(table->remote, head, &header, sizeof(header)) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phnum > MOST_SEGMENTS ||
	    !remote_read(table->remote, head + header.e_phoff, segments,
			 header.e_phnum * sizeof(*segments)))
		return 0;
	for (const Elf64_Phdr *segment = segments; segment < segments + header.e_phnum; segment++) {
		if (segment->p_type == PT_LOAD && segment->p_offset == 0)
			table->bias = head - segment->p_vaddr;
		if (segment->p_type == PT_DYNAMIC)
			dynamic = segment->p_vaddr;
	}
	return dynamic ? table->bias + dynamic : 0;
}

bool dynamic_symbols_read(struct dynamic_symbols *table, const struct remote *remote,
			  const struct mapping *mapping)
{
	const struct mapping *head = mapping ? head_of(&remote->mappings, mapping) : NULL;
	Elf64_Dyn entry;

	*table = (struct dynamic_symbols){.remote = remote};

	uint64_t dynamic = head ? find_dynamic_section(table, head->start) : 0;

	for (size_t i = 0; dynamic && i < MOST_DYNAMIC_ENTRIES; i++) {
		if (!remote_read(remote, dynamic + i * sizeof(entry), &entry, sizeof(entry)) ||
		    entry.d_tag == DT_NULL)
			break;

		/* glibc adds the bias to these entries, and musl does not. */
		uint64_t address =
			entry.d_un.d_ptr + (entry.d_un.d_ptr < table->bias ? table->bias : 0);

		if (entry.d_tag == DT_GNU_HASH)
			table->hash_table = address;
		else if (entry.d_tag == DT_SYMTAB)
			table->symbols = address;
		else if (entry.d_tag == DT_STRTAB)
			table->names = address;
		else if (entry.d_tag == DT_STRSZ)
			table->name_bytes = entry.d_un.d_val;
	}
	return table->symbols && table->names;
}

static uint32_t gnu_hash(const char *name)
{
	uint32_t hash = 5381;

	while (*name)
		hash = hash * 33 + (unsigned char)*name++;
	return hash;
}

static bool read_if_named(const struct dynamic_symbols *table, uint64_t index, const char *name,
			  Elf64_Sym *symbol)
{
	char found[LONGEST_NAME_BYTES];
	size_t size = strlen(name) + 1;

	return size <= sizeof(found) &&
	       remote_read(table->remote, table->symbols + index * sizeof(*symbol), symbol,
			   sizeof(*symbol)) &&
	       remote_read(table->remote, table->names + symbol->st_name, found, size) &&
	       memcmp(found, name, size) == 0;
}

bool dynamic_symbols_find(const struct dynamic_symbols *table, const char *name, Elf64_Sym *symbol)
{
	struct {
		uint32_t bucket_count, first_symbol, bloom_words, bloom_shift;
	} header;
	uint32_t first;

	if (!remote_read(table->remote, table->hash_table, &header, sizeof(header)) ||
	    !header.bucket_count)
		return false;

	uint64_t buckets =
		table->hash_table + sizeof(header) + header.bloom_words * sizeof(uint64_t);
	uint64_t chains = buckets + header.bucket_count * sizeof(uint32_t);

	if (!remote_read(table->remote,
			 buckets + gnu_hash(name) % header.bucket_count * sizeof(uint32_t), &first,
			 sizeof(first)) ||
	    first < header.first_symbol)
		return false;
	for (uint64_t index = first; index - first < LONGEST_CHAIN; index++) {
		uint32_t hash;

		if (read_if_named(table, index, name, symbol)) {
			symbol->st_value += table->bias;
			return symbol->st_shndx != SHN_UNDEF;
		}
		/* The low bit ends a chain. */
		if (!remote_read(table->remote,
				 chains + (index - header.first_symbol) * sizeof(hash), &hash,
				 sizeof(hash)) ||
		    (hash & 1))
			break;
	}
	return false;
}

bool dynamic_symbols_mention(const struct dynamic_symbols *table, const char *name)
{
	if (table->name_bytes > MOST_NAME_BYTES)
		return false;

	char *names CLEANUP(free) = allocate(table->name_bytes + 1, 1);

	return remote_read(table->remote, table->names, names, table->name_bytes) &&
	       memmem(names, table->name_bytes, name, strlen(name) + 1);
}
