"""From an LLVM module to code that runs wherever it is put, so that loading it needs no linker."""

import io
import struct

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from llvmlite import ir

from graformer_deploy.errors import UnavailableError
from graformer_deploy.kernels.cpu.processors import Processor
from graformer_deploy.kernels.emit import optimise, target_machine
from graformer_deploy.system.processor import WINDOWS_SUFFIX

ALIGNMENT = 64

# The kinds of relocation, by their numbers in each processor's ELF supplement.
_X86_RELATIVE = (2, 4)  # PC32 and PLT32
_ARM_BRANCH = (282, 283)  # JUMP26 and CALL26
_ARM_PAGE = 275  # ADR_PREL_PG_HI21
_ARM_PLACE_IN_PAGE = {277: 1, 278: 1, 284: 2, 285: 4, 286: 8, 299: 16}  # each *_ABS_LO12_NC, and its unit in bytes


def machine_code(module: ir.Module, processor: Processor) -> tuple[bytes, dict[str, int]]:
    """The module's code, padded to `ALIGNMENT`, and where each of its public functions starts.

    x86 code serves Windows too, where each function is entered by its name and `WINDOWS_SUFFIX`.
    """
    machine = target_machine(processor.triple, processor.baseline, processor.features)
    for function in module.functions:
        if not function.is_declaration:
            # Windows may write below the stack pointer, and grows the stack only as its pages are touched in order.
            function.attributes |= {"noredzone", '"probe-stack"="inline-asm"'}
    if not processor.is_arm:
        module = _with_windows_entries(module)
    return _link(ELFFile(io.BytesIO(machine.emit_object(optimise(module, machine)))))


def _with_windows_entries(module: ir.Module) -> ir.Module:
    """A new module, in which each public function also has a caller with Microsoft's calling convention."""
    extended = ir.Module()
    extended.globals.update(module.globals)
    for function in module.functions:
        if function.is_declaration or function.linkage == "internal":
            continue
        entry = ir.Function(extended, function.ftype, function.name + WINDOWS_SUFFIX)
        entry.calling_convention = "win64cc"
        entry.attributes.add("nounwind")
        code = ir.IRBuilder(entry.append_basic_block())
        code.call(function, entry.args, attrs=["noinline"])
        code.ret_void()
    return extended


def _link(elf: ELFFile) -> tuple[bytes, dict[str, int]]:
    """Lay the code and its literals end to end, and fill in each relocation between them."""
    image, starts = bytearray(), {}
    for number, section in enumerate(elf.iter_sections()):
        if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section.name != ".eh_frame":
            starts[number] = len(image)
            image += section.data() + bytes(-section.data_size % ALIGNMENT)
    symbols = list(elf.get_section_by_name(".symtab").iter_symbols())  # type: ignore[union-attr]
    if outside := [symbol.name for symbol in symbols if symbol.name and symbol["st_shndx"] == "SHN_UNDEF"]:
        raise UnavailableError(f"LLVM made the kernel call {outside[0]}, which is outside it")
    addresses = [starts.get(symbol["st_shndx"], 0) + symbol["st_value"] for symbol in symbols]
    for section in elf.iter_sections():
        if isinstance(section, RelocationSection) and section["sh_info"] in starts:
            for relocation in section.iter_relocations():
                place = starts[section["sh_info"]] + relocation["r_offset"]
                target = addresses[relocation["r_info_sym"]] + relocation["r_addend"]
                bits = _relocated_bits(relocation["r_info_type"], place, target)
                (word,) = struct.unpack_from("<I", image, place)
                struct.pack_into("<I", image, place, word | bits)
    public = [n for n, symbol in enumerate(symbols) if symbol["st_info"]["bind"] == "STB_GLOBAL"]
    return bytes(image), {symbols[n].name: addresses[n] for n in public}


def _relocated_bits(kind: int, place: int, target: int) -> int:
    """What makes the 32-bit word at `place` refer to `target`."""
    if kind in _X86_RELATIVE:
        return (target - place) % 2**32
    if kind in _ARM_BRANCH:
        return (target - place) // 4 % 2**26
    if kind == _ARM_PAGE:
        pages = ((target >> 12) - (place >> 12)) % 2**21
        return (pages % 4) << 29 | (pages // 4) << 5
    if kind in _ARM_PLACE_IN_PAGE:
        return (target % 2**12 // _ARM_PLACE_IN_PAGE[kind]) << 10
    raise UnavailableError(f"LLVM gave the kernel a relocation of kind {kind}, which cannot be linked")
