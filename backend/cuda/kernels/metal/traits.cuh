// Metal's type traits and its array.
#pragma once

namespace mlx_like::msl {
namespace metal {

template <class T, T kValue>
struct integral_constant {
  using value_type = T;
  using type = integral_constant;
  static constexpr T value = kValue;
  constexpr operator T() const { return kValue; }
};
template <bool kValue>
using bool_constant = integral_constant<bool, kValue>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;

template <class T>
struct type_identity {
  using type = T;
};

// clang-format off
template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> : type_identity<T> {};
template <bool, class T, class F> struct conditional : type_identity<T> {};
template <class T, class F> struct conditional<false, T, F> : type_identity<F> {};
template <class T> struct remove_const : type_identity<T> {};
template <class T> struct remove_const<const T> : type_identity<T> {};
template <class T> struct remove_cv : remove_const<T> {};
template <class T> struct remove_cv<volatile T> : remove_const<T> {};
template <class T> struct remove_reference : type_identity<T> {};
template <class T> struct remove_reference<T&> : type_identity<T> {};
template <class T> struct remove_reference<T&&> : type_identity<T> {};
template <class T> struct remove_pointer : type_identity<T> {};
template <class T> struct remove_pointer<T*> : type_identity<T> {};

template <bool kIf, class T = void> using enable_if_t = typename enable_if<kIf, T>::type;
template <bool kIf, class T, class F> using conditional_t = typename conditional<kIf, T, F>::type;
template <class T> using remove_const_t = typename remove_const<T>::type;
template <class T> using remove_cv_t = typename remove_cv<T>::type;
template <class T> using remove_reference_t = typename remove_reference<T>::type;
template <class T> using remove_pointer_t = typename remove_pointer<T>::type;
template <class T> using remove_cvref_t = remove_cv_t<remove_reference_t<T>>;
template <class...> using void_t = void;
template <class T> T&& declval();

template <class A, class B> constexpr bool is_same_v = false;
template <class T> constexpr bool is_same_v<T, T> = true;
template <class T> constexpr bool is_pointer_v = false;
template <class T> constexpr bool is_pointer_v<T*> = true;
// clang-format on

template <int kExponentBits>
struct Float16;

}  // namespace metal

namespace internal {

template <class T, class... Choices>
concept OneOf = (metal::is_same_v<metal::remove_cv_t<T>, Choices> || ...);
template <class T>
concept Integer = OneOf<T, int, unsigned, bool, char, signed char, unsigned char, short,
                        unsigned short, long, unsigned long, long long, unsigned long long>;
template <class T>
concept Narrow = OneOf<T, metal::Float16<5>, metal::Float16<8>>;
template <class T>
concept Floating = OneOf<T, float, double> || Narrow<T>;
template <class T>
concept Scalar = Integer<T> || Floating<T> || __is_enum(T);

template <int kBytes, class A, class B, class C, class D>
using OfSize = metal::conditional_t<kBytes <= 2, metal::conditional_t<kBytes == 1, A, B>,
                                    metal::conditional_t<kBytes == 4, C, D>>;

}  // namespace internal

namespace metal {

template <class T>
using make_signed_t = internal::OfSize<sizeof(T), signed char, short, int, long>;
template <class T>
using make_unsigned_t =
    internal::OfSize<sizeof(T), unsigned char, unsigned short, unsigned, unsigned long>;

// clang-format off
template <class T> constexpr bool is_integral_v = internal::Integer<T>;
template <class T> constexpr bool is_floating_point_v = internal::Floating<T>;
template <class T> constexpr bool is_arithmetic_v = is_integral_v<T> || is_floating_point_v<T>;
template <class T> constexpr bool is_signed_v = is_floating_point_v<T>;
template <internal::Integer T> constexpr bool is_signed_v<T> = T(-1) < T(1);
template <class T> constexpr bool is_unsigned_v = is_integral_v<T> && !is_signed_v<T>;
template <class From, class To>
constexpr bool is_convertible_v = requires(void (&take)(To)) { take(declval<From>()); };

template <class T> struct make_signed : type_identity<make_signed_t<T>> {};
template <class T> struct make_unsigned : type_identity<make_unsigned_t<T>> {};
template <class A, class B> struct is_same : bool_constant<is_same_v<A, B>> {};
template <class A, class B> struct is_convertible : bool_constant<is_convertible_v<A, B>> {};
template <class T> struct is_pointer : bool_constant<is_pointer_v<T>> {};
template <class T> struct is_integral : bool_constant<is_integral_v<T>> {};
template <class T> struct is_floating_point : bool_constant<is_floating_point_v<T>> {};
template <class T> struct is_arithmetic : bool_constant<is_arithmetic_v<T>> {};
template <class T> struct is_signed : bool_constant<is_signed_v<T>> {};
template <class T> struct is_unsigned : bool_constant<is_unsigned_v<T>> {};
// clang-format on

template <class T, size_t N>
struct array {
  constexpr T& operator[](size_t i) { return elements[i]; }
  constexpr const T& operator[](size_t i) const { return elements[i]; }
  constexpr T* data() { return elements; }
  constexpr const T* data() const { return elements; }
  constexpr T* begin() { return elements; }
  constexpr const T* begin() const { return elements; }
  constexpr T* end() { return elements + N; }
  constexpr const T* end() const { return elements + N; }
  static constexpr size_t size() { return N; }

  T elements[N];
};

}  // namespace metal

using namespace metal;

}  // namespace mlx_like::msl
