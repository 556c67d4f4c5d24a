#include "elf/checked_code.h"

#include <fcntl.h>
#include <sys/param.h>

#include "base/text.h"
#include "elf/debug_file.h"

/* The ends of the symbols' names: Rust's crates and Go's toolchain put a prefix before them. */
static const struct {
	const char *start;
	const char *end;
} modules[] = {
	{"BORINGSSL_bcm_text_start", "BORINGSSL_bcm_text_end"},
	{"wolfCrypt_FIPS_first", "wolfCrypt_FIPS_last"},
	{"FIPS_text_start", "FIPS_text_end"},
	{"go:textfipsstart", "go:textfipsend"},
};

/* What such a module exports. SymCrypt hashes all of its library. */
static const char *const checkers[] = {"BORINGSSL_integrity_test", "wolfCrypt_GetCoreHash_fips",
				       "FIPS_incore_fingerprint", "SymCryptModuleInit"};

struct search {
	VEC(uint64_t) starts;
	VEC(uint64_t) ends;
	bool has_checker;
};

static bool note_symbol(void *context, const char *name, const GElf_Sym *symbol)
{
	struct search *search = context;

	if (symbol->st_shndx == SHN_UNDEF)
		return true;
	for (size_t i = 0; i < COUNT_OF(modules); i++) {
		if (text_ends_with(name, modules[i].start))
			*VEC_ADD(search->starts) = symbol->st_value;
		else if (text_ends_with(name, modules[i].end))
			*VEC_ADD(search->ends) = symbol->st_value;
	}
	for (size_t i = 0; i < COUNT_OF(checkers); i++)
		search->has_checker |= text_ends_with(name, checkers[i]);
	return true;
}

static void search_file(struct search *search, const struct elf_file *file)
{
	elf_each_symbol(file, note_symbol, search);
	if (elf_has_section(file, ".symtab"))
		return;
	search->has_checker |= elf_section_has_text(file, ".rodata", "FIPS integrity test");

	struct elf_file *debug CLEANUP(elf_file_free) =
		search->has_checker ? debug_file_open(file, "", -1) : NULL;

	if (debug)
		elf_each_symbol(debug, note_symbol, search);
}

void checked_code_read(struct checked_code *checked, const struct elf_file *file)
{
	struct search search = {0};

	*checked = (struct checked_code){0};
	search_file(&search, file);
	VEC_FOR (start, search.starts) {
		uint64_t nearest = UINT64_MAX;

		VEC_FOR (end, search.ends)
			if (*end > *start)
				nearest = MIN(nearest, *end);
		*VEC_ADD(checked->ranges) = (struct checked_range){*start, nearest};
	}
	checked->may_be_anywhere = search.has_checker && checked->ranges.count == 0;
	VEC_FREE(search.starts);
	VEC_FREE(search.ends);
}

void checked_code_free(struct checked_code *checked)
{
	VEC_FREE(checked->ranges);
}

bool checked_code_overlaps(const struct checked_code *checked, uint64_t start, uint64_t end)
{
	VEC_FOR (range, checked->ranges)
		if (start < range->end && range->start < end)
			return true;
	return false;
}
