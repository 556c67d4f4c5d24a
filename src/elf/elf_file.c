#include "elf/elf_file.h"

#include <limits.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"

/* Real files have about a dozen. Each probe site walks them. */
enum { MAX_SEGMENTS = 256 };

static bool fits(uint64_t offset, uint64_t size, uint64_t file_size)
{
	return offset <= file_size && size <= file_size - offset;
}

bool elf_file_is_whole(struct elf_file *file)
{
	Elf *elf = file->elf;
	const GElf_Ehdr *header = gelf_getehdr(elf, &file->header);
	struct stat status;

	if (!header || fstat(file->fd, &status) != 0)
		return false;

	uint64_t file_size = (uint64_t)status.st_size;
	GElf_Phdr segment;
	GElf_Shdr section_header;

	if (!fits(header->e_phoff, (uint64_t)header->e_phnum * header->e_phentsize, file_size) ||
	    !fits(header->e_shoff, (uint64_t)header->e_shnum * header->e_shentsize, file_size) ||
	    header->e_phnum > MAX_SEGMENTS)
		return false;
	for (int i = 0; i < header->e_phnum; i++)
		if (!gelf_getphdr(elf, i, &segment) ||
		    (segment.p_filesz && !fits(segment.p_offset, segment.p_filesz, file_size)))
			return false;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
		if (!gelf_getshdr(section, &section_header) ||
		    (section_header.sh_type != SHT_NOBITS &&
		     !fits(section_header.sh_offset, section_header.sh_size, file_size)))
			return false;
	return true;
}

struct elf_file *elf_file_open(int fd, const char *path, struct error *err)
{
	struct elf_file *file CLEANUP(elf_file_free) = NEW(struct elf_file);
	const GElf_Ehdr *header = &file->header;

	file->fd = fd;
	if (!has_elf_magic(fd)) {
		fail_with(err, "name the compiled executable or shared library that has the probes",
			  "cannot read %s: not an ELF file", path);
		return NULL;
	}
	elf_version(EV_CURRENT);
	/* Read, not mapped: the file's owner could cut a mapping short under us. */
	file->elf = elf_begin(fd, ELF_C_READ, NULL);
	if (!elf_file_is_whole(file))
		fail_with(err, "build or copy the file again",
			  "cannot read %s: the ELF file is truncated or damaged", path);
	else if (header->e_ident[EI_DATA] != ELFDATA2LSB)
		fail_with(err, "rust_perf reads programs for x86-64 and arm64",
			  "cannot read %s: it is a big-endian ELF file", path);
	else if (header->e_type != ET_EXEC && header->e_type != ET_DYN)
		fail_with(err, "name the linked executable or shared library",
			  "cannot read %s: it is an object or core file, not a program", path);
	else
		return TAKE(file);
	return NULL;
}

void elf_file_free(struct elf_file *file)
{
	elf_end(file->elf);
	close(file->fd);
	free(file);
}

int open_own_vdso(void)
{
	const Elf64_Ehdr *header = (const void *)getauxval(AT_SYSINFO_EHDR);
	int fd CLEANUP(close) = memfd_create("vdso", MFD_CLOEXEC);

	return header && write(fd, header,
			       header->e_shoff + (size_t)header->e_shnum * header->e_shentsize) > 0
		       ? TAKE_FD(fd)
		       : -1;
}

bool elf_is_native(const struct elf_file *file)
{
#ifdef __aarch64__
	const int machine = EM_AARCH64;
#else
	const int machine = EM_X86_64;
#endif
	return file->header.e_machine == machine && file->header.e_ident[EI_CLASS] == ELFCLASS64;
}

Elf_Scn *elf_next_section_named(const struct elf_file *file, Elf_Scn *section, const char *name,
				GElf_Shdr *header)
{
	size_t names;

	if (elf_getshdrstrndx(file->elf, &names) != 0)
		return NULL;
	while ((section = elf_nextscn(file->elf, section)) && gelf_getshdr(section, header)) {
		const char *found = elf_strptr(file->elf, names, header->sh_name);

		if (found && strcmp(found, name) == 0)
			return section;
	}
	return NULL;
}

bool elf_has_section(const struct elf_file *file, const char *name)
{
	return elf_next_section_named(file, NULL, name, &(GElf_Shdr){0});
}

Elf_Data *elf_section_data(const struct elf_file *file, const char *name)
{
	return elf_getdata(elf_next_section_named(file, NULL, name, &(GElf_Shdr){0}), NULL);
}

bool elf_file_offset(const struct elf_file *file, uint64_t address, uint32_t permission,
		     uint64_t *offset)
{
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++) {
		if (segment.p_type == PT_LOAD && (segment.p_flags & permission) &&
		    address - segment.p_vaddr < segment.p_filesz) {
			*offset = address - segment.p_vaddr + segment.p_offset;
			return true;
		}
	}
	return false;
}

static bool find_segment(const struct elf_file *file, uint32_t type, GElf_Phdr *segment)
{
	for (int i = 0; gelf_getphdr(file->elf, i, segment); i++)
		if (segment->p_type == type)
			return true;
	return false;
}

static uint64_t page_start(uint64_t address)
{
	return address - address % (uint64_t)sysconf(_SC_PAGESIZE);
}

uint64_t elf_lowest_address(const struct elf_file *file)
{
	GElf_Phdr first;

	return find_segment(file, PT_LOAD, &first) ? page_start(first.p_vaddr) : 0;
}

uint64_t elf_code_end(const struct elf_file *file)
{
	GElf_Phdr segment;
	uint64_t end = elf_lowest_address(file);

	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++)
		if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X))
			end = segment.p_vaddr + segment.p_memsz;
	return end;
}

uint64_t elf_last_segment_address(const struct elf_file *file)
{
	GElf_Phdr segment;
	uint64_t address = 0;

	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++)
		if (segment.p_type == PT_LOAD && segment.p_filesz > 0)
			address = segment.p_vaddr;
	return address;
}

bool elf_page_is_in_relro(const struct elf_file *file, uint64_t offset)
{
	GElf_Phdr relro;

	return find_segment(file, PT_GNU_RELRO, &relro) && offset >= relro.p_offset &&
	       page_start(offset) < relro.p_offset + relro.p_filesz;
}

bool elf_read_code(const struct elf_file *file, uint64_t address, void *to, size_t size)
{
	GElf_Shdr header;

	for (Elf_Scn *section = NULL;
	     (section = elf_nextscn(file->elf, section)) && gelf_getshdr(section, &header);) {
		if (header.sh_type != SHT_PROGBITS || !(header.sh_flags & SHF_EXECINSTR) ||
		    !fits(address - header.sh_addr, size, header.sh_size))
			continue;

		off_t offset = (off_t)(header.sh_offset + address - header.sh_addr);

		return pread(file->fd, to, size, offset) == (ssize_t)size;
	}
	return false;
}

char *elf_interpreter(const struct elf_file *file)
{
	GElf_Phdr segment;

	if (!find_segment(file, PT_INTERP, &segment) || segment.p_filesz > PATH_MAX)
		return NULL;

	char *path CLEANUP(free) = allocate(segment.p_filesz + 1, 1);

	return pread(file->fd, path, segment.p_filesz, (off_t)segment.p_offset) > 0 ? TAKE(path)
										    : NULL;
}

static void visit_symbols(Elf *elf, bool wants_all, symbol_visitor *visit, void *context)
{
	GElf_Shdr header;
	GElf_Sym symbol;

	for (Elf_Scn *section = NULL;
	     (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);) {
		if (header.sh_type != SHT_DYNSYM && !(wants_all && header.sh_type == SHT_SYMTAB))
			continue;

		Elf_Data *data = elf_getdata(section, NULL);

		for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
			const char *name = elf_strptr(elf, header.sh_link, symbol.st_name);

			if (name && *name && !visit(context, name, &symbol))
				return;
		}
	}
}

void elf_each_symbol(const struct elf_file *file, symbol_visitor *visit, void *context)
{
	/* libelf keeps whatever it has read until elf_end, and these tables are large. */
	Elf *own = elf_begin(file->fd, ELF_C_READ, NULL);

	visit_symbols(elf_kind(own) == ELF_K_ELF ? own : file->elf, true, visit, context);
	elf_end(own);
}

static const char *version_name(const struct elf_file *file, Elf_Data *definitions, size_t names,
				unsigned number)
{
	GElf_Verdef definition;
	GElf_Verdaux name;

	for (int at = 0; gelf_getverdef(definitions, at, &definition);
	     at += (int)definition.vd_next) {
		if (definition.vd_ndx == number && !(definition.vd_flags & VER_FLG_BASE) &&
		    gelf_getverdaux(definitions, at + (int)definition.vd_aux, &name))
			return elf_strptr(file->elf, names, name.vda_name);
		if ((int)definition.vd_next <= 0)
			break;
	}
	return NULL;
}

void elf_each_versioned_symbol(const struct elf_file *file, symbol_visitor *visit, void *context)
{
	enum { HIDDEN = 0x8000 };
	GElf_Shdr header;
	Elf_Data *definitions = elf_section_data(file, ".gnu.version_d");
	Elf_Data *numbers = elf_section_data(file, ".gnu.version");
	Elf_Data *symbols =
		elf_getdata(elf_next_section_named(file, NULL, ".dynsym", &header), NULL);
	GElf_Versym number;
	GElf_Sym symbol;

	for (int i = 0;
	     definitions && gelf_getsym(symbols, i, &symbol) && gelf_getversym(numbers, i, &number);
	     i++) {
		const char *name = elf_strptr(file->elf, header.sh_link, symbol.st_name);
		const char *version =
			version_name(file, definitions, header.sh_link, number & ~HIDDEN);
		char *whole CLEANUP(free) =
			name && version ? format_string("%s%s%s", name,
							number & HIDDEN ? "@" : "@@", version)
					: NULL;

		if (whole && !visit(context, whole, &symbol))
			return;
	}
}

void elf_each_relocation(const struct elf_file *file, relocation_visitor *visit, void *context)
{
	Elf *elf = file->elf;
	GElf_Shdr header;
	GElf_Shdr symbols_header;
	GElf_Rela relocation;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		if (!gelf_getshdr(section, &header) || header.sh_type != SHT_RELA ||
		    !(header.sh_flags & SHF_ALLOC) ||
		    !gelf_getshdr(elf_getscn(elf, header.sh_link), &symbols_header))
			continue;

		Elf_Data *relocations = elf_getdata(section, NULL);
		Elf_Data *symbols = elf_getdata(elf_getscn(elf, header.sh_link), NULL);

		for (int i = 0; gelf_getrela(relocations, i, &relocation); i++) {
			int number = (int)GELF_R_SYM(relocation.r_info);
			GElf_Sym symbol = {0};
			const char *name =
				number && gelf_getsym(symbols, number, &symbol)
					? elf_strptr(elf, symbols_header.sh_link, symbol.st_name)
					: NULL;

			visit(context, &relocation, name ?: "", &symbol);
		}
	}
}

struct symbol_search {
	const char *name;
	uint64_t address;
	int addresses_found;
};

static bool note_match(void *context, const char *name, const GElf_Sym *symbol)
{
	struct symbol_search *search = context;

	if (symbol->st_shndx != SHN_UNDEF && GELF_ST_TYPE(symbol->st_info) != STT_TLS &&
	    strcmp(name, search->name) == 0) {
		search->addresses_found +=
			!search->addresses_found || search->address != symbol->st_value;
		search->address = symbol->st_value;
	}
	return search->addresses_found < 2;
}

bool elf_unique_symbol(const struct elf_file *file, const char *name, uint64_t *address)
{
	struct symbol_search search = {.name = name};

	/* Without .symtab, a static variable of that name could hide behind an exported one. */
	if (!elf_has_section(file, ".symtab"))
		return false;
	elf_each_symbol(file, note_match, &search);
	*address = search.address;
	return search.addresses_found == 1;
}

static bool note_import(void *context, const char *name, const GElf_Sym *symbol)
{
	const char *const **names = context;

	for (const char *const *wanted = *names; symbol->st_shndx == SHN_UNDEF && *wanted; wanted++)
		if (strcmp(name, *wanted) == 0)
			*names = NULL;
	return *names != NULL;
}

bool elf_imports_any(const struct elf_file *file, const char *const *names)
{
	visit_symbols(file->elf, false, note_import, &names);
	return !names;
}

bool elf_is_executable(const struct elf_file *file)
{
	Elf_Data *data = elf_section_data(file, ".dynamic");
	GElf_Dyn entry;

	for (int i = 0; data && gelf_getdyn(data, i, &entry); i++)
		if (entry.d_tag == DT_FLAGS_1 && (entry.d_un.d_val & DF_1_PIE))
			return true;
	return file->header.e_type == ET_EXEC;
}

bool elf_code_address(const struct elf_file *file, uint64_t offset, uint64_t *address)
{
	GElf_Phdr segment;

	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++) {
		if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) &&
		    offset >= page_start(segment.p_offset) &&
		    offset < segment.p_offset + segment.p_filesz) {
			*address = segment.p_vaddr + offset - segment.p_offset;
			return true;
		}
	}
	return false;
}

bool elf_section_has_text(const struct elf_file *file, const char *section, const char *text)
{
	GElf_Shdr header;
	size_t names = 0;

	elf_getshdrstrndx(file->elf, &names);
	for (Elf_Scn *at = NULL; (at = elf_nextscn(file->elf, at)) && gelf_getshdr(at, &header);) {
		/* mold keeps strings in .rodata.str. */
		const Elf_Data *data =
			text_after(elf_strptr(file->elf, names, header.sh_name) ?: "", section)
				? elf_getdata(at, NULL)
				: NULL;

		if (data && data->d_buf && memmem(data->d_buf, data->d_size, text, strlen(text)))
			return true;
	}
	return false;
}

bool elf_is_by_rustc(const struct elf_file *file)
{
	return elf_section_has_text(file, ".comment", "rustc");
}

bool elf_has_go_code(const struct elf_file *file)
{
	return elf_has_section(file, ".go.buildinfo");
}
