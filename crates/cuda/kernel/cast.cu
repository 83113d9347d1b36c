// Gathers the elements of a strided tensor and casts them, to the same bits as `hotshoe_tensor::convert` gives.
//
// The types are arguments, so one small kernel serves every pair; all threads take the same branches on them. NaNs
// are handled as integers, because a GPU's own conversions treat their payloads differently from a CPU's.
//
// This is also plain C, which the test double of the driver compiles for the host. After a change, run compile.py.

#ifdef __CUDACC__
#define KERNEL extern "C" __global__
#define FUNCTION static __device__
#define AT(type, address) (*(type *)(address))
#endif

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

// The integers come first.
enum Kind { BOOL, UNSIGNED, SIGNED, F64, F32, BF16, F16, E4M3, E5M2 };

typedef struct { u32 kind, bytes; } Type;
typedef struct { u64 steps; i64 stride; } Axis;

typedef struct {
    u64 source;  // The first element, which need not be aligned.
    u64 target;  // `count` aligned elements, side by side.
    u64 count;
    Type from, to;
    u64 rank;       // At least 1.
    Axis axes[64];  // Of the source, innermost first. Strides count bytes.
} Job;

#define SIGN 0x80000000u
#define INFINITE 0x7f800000u
#define QUIET 0x00400000u
#define FRACTION 0x007fffffu

FUNCTION float as_float(u32 bits) { union { u32 bits; float value; } both = {bits}; return both.value; }
FUNCTION double as_double(u64 bits) { union { u64 bits; double value; } both = {bits}; return both.value; }
FUNCTION u32 float_bits(float value) { union { float value; u32 bits; } both = {value}; return both.bits; }
FUNCTION u64 double_bits(double value) { union { double value; u64 bits; } both = {value}; return both.bits; }
FUNCTION int is_nan(u32 bits) { return (bits & ~SIGN) > INFINITE; }

// A float with fewer exponent bits than f32.
typedef struct {
    u32 width;     // In bits.
    u32 dropped;   // The bits of f32's fraction that it lacks.
    u32 rebias;    // The difference of the two biases, in the place of f32's exponent.
    u32 overflow;  // The code after the largest finite one: infinity, or NaN if there is no infinity.
    u32 nan;
    u32 payload;   // The bits of a NaN that conversions keep.
} Narrow;

FUNCTION Narrow narrow_format(u32 kind) {
    Narrow f16 = {16, 13, 112u << 23, 0x7c00, 0x7e00, 0x3ff};
    Narrow e4m3 = {8, 20, 120u << 23, 0x7f, 0x7f, 0};
    Narrow e5m2 = {8, 21, 112u << 23, 0x7c, 0x7e, 0};
    return kind == F16 ? f16 : kind == E4M3 ? e4m3 : e5m2;
}

// The power of two whose last place is worth the smallest subnormal, so that adding it rounds to a subnormal.
FUNCTION u32 subnormal_unit(Narrow format) { return format.rebias + ((1 + format.dropped) << 23); }

// Drops low bits, to nearest with ties to even. A carry out of a fraction raises the exponent, as it should.
FUNCTION u32 round_off(u32 bits, u32 dropped) {
    return (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

// From BF16 or a narrow float to the bits of an f32.
FUNCTION u32 widen(u32 bits, u32 kind) {
    if (kind == BF16) return bits << 16;
    Narrow format = narrow_format(kind);
    u32 sign = bits << (32 - format.width) & SIGN, code = bits & ((1u << (format.width - 1)) - 1);
    u32 unit = subnormal_unit(format);
    if (code == format.overflow && code != format.nan) return sign | INFINITE;
    if (code >= format.overflow) return sign | INFINITE | QUIET | (code & format.payload) << format.dropped;
    if (code << format.dropped <= FRACTION) return sign | float_bits(as_float(unit + code) - as_float(unit));
    return sign | ((code << format.dropped) + format.rebias);
}

// From the bits of an f32 to BF16 or a narrow float.
FUNCTION u32 narrow(u32 bits, u32 kind) {
    if (kind == BF16) return is_nan(bits) ? (bits | QUIET) >> 16 : round_off(bits, 16);
    Narrow format = narrow_format(kind);
    u32 sign = (bits & SIGN) >> (32 - format.width), magnitude = bits & ~SIGN, unit = subnormal_unit(format);
    if (is_nan(bits)) return sign | format.nan | (bits >> format.dropped & format.payload);
    if (magnitude <= format.rebias + FRACTION) return sign | (float_bits(as_float(magnitude) + as_float(unit)) - unit);
    u32 code = round_off(magnitude - format.rebias, format.dropped);
    return sign | (code < format.overflow ? code : format.overflow);
}

FUNCTION u64 f32_to_f64(u32 bits) {
    if (is_nan(bits)) return (u64)(bits & SIGN) << 32 | 0x7ff8ull << 48 | (u64)(bits & FRACTION) << 29;
    return double_bits(as_float(bits));
}

// To nearest, or else to odd, after which rounding to fewer bits gives what one rounding would.
FUNCTION u32 f64_to_f32(u64 bits, int to_odd) {
    u64 magnitude = bits << 1 >> 1;
    u32 sign = (u32)(bits >> 32) & SIGN;
    if (magnitude > 0x7ffull << 52) return sign | INFINITE | QUIET | ((u32)(bits >> 29) & FRACTION);
    double value = as_double(magnitude);
    float nearest = (float)value;
    return sign | (to_odd ? (float_bits(nearest) - (nearest > value)) | (nearest != value) : float_bits(nearest));
}

// The bits of an f64. Where that may lack room for the low 11 bits, the next bit stands for any of them.
FUNCTION u64 odd_f64(u64 value) {
    const u64 low = 0x7ff;
    return double_bits((double)(value >> 53 ? (value | ((value & low) + low)) & ~low : value));
}

// The low bits of an f64's whole part, in two's complement. NaN and the infinities have none set.
FUNCTION u64 whole_part(u64 bits) {
    int shift = (int)(bits >> 52 & 0x7ff) - 1075;
    u64 digits = bits << 12 >> 12 | 1ull << 52;
    u64 whole = shift <= -64 || shift >= 64 ? 0 : shift < 0 ? digits >> -shift : digits << shift;
    return bits >> 63 ? 0 - whole : whole;
}

FUNCTION u64 convert(u64 bits, Type from, u32 to) {
    u32 single;
    if (from.kind <= SIGNED) {
        u32 unused = 64 - 8 * from.bytes;
        int is_signed = from.kind == SIGNED;
        u64 whole = from.kind == BOOL ? bits != 0 : is_signed ? (u64)((i64)(bits << unused) >> unused) : bits;
        if (to <= SIGNED) return to == BOOL ? whole != 0 : whole;
        if (to == F64) return double_bits(is_signed ? (double)(i64)whole : (double)whole);
        if (to == F32) return float_bits(is_signed ? (float)(i64)whole : (float)whole);
        single = f64_to_f32(is_signed && (i64)whole < 0 ? odd_f64(0 - whole) | 1ull << 63 : odd_f64(whole), 1);
    } else {
        if (from.kind == F64) single = f64_to_f32(bits, to != F32);
        else single = from.kind == F32 ? (u32)bits : widen((u32)bits, from.kind);
        if (to <= F64) {
            u64 wide = from.kind == F64 ? bits : f32_to_f64(single);
            return to == F64 ? wide : to == BOOL ? wide << 1 != 0 : whole_part(wide);
        }
    }
    return to == F32 ? single : narrow(single, to);
}

FUNCTION u64 load(u64 address, u32 bytes) {
    if (address & (bytes - 1)) {
        u64 bits = 0;
#pragma unroll 1
        while (bytes--) bits = bits << 8 | AT(u8, address + bytes);
        return bits;
    }
    if (bytes == 1) return AT(u8, address);
    if (bytes == 2) return AT(u16, address);
    return bytes == 4 ? AT(u32, address) : AT(u64, address);
}

FUNCTION void store(u64 address, u32 bytes, u64 bits) {
    if (bytes == 1) AT(u8, address) = (u8)bits;
    else if (bytes == 2) AT(u16, address) = (u16)bits;
    else if (bytes == 4) AT(u32, address) = (u32)bits;
    else AT(u64, address) = bits;
}

KERNEL void cast(const Job job) {
    u64 threads = (u64)gridDim.x * blockDim.x;
    for (u64 index = (u64)blockIdx.x * blockDim.x + threadIdx.x; index < job.count; index += threads) {
        u64 source = job.source, rest = index, axis = 0;
#pragma unroll 1
        for (; axis + 1 < job.rank; axis++) {
            u64 outer = rest / job.axes[axis].steps;
            source += (rest - outer * job.axes[axis].steps) * job.axes[axis].stride;
            rest = outer;
        }
        u64 bits = load(source + rest * job.axes[axis].stride, job.from.bytes);
        store(job.target + index * job.to.bytes, job.to.bytes, convert(bits, job.from, job.to.kind));
    }
}
