//! The macros that turn one declaration into a field, a builder method and a [`Setting`].

use std::path::Path;

use super::value::{Input, Shape};

/// One setting of `T`, as flags, files, help and docs see it.
pub struct Setting<T> {
    pub key: &'static str,
    pub placeholder: &'static str,
    /// The default in words, where showing its value would not explain it.
    pub default_note: &'static str,
    pub shape: Shape,
    pub(super) doc: &'static str,
    /// Sets the value. Relative paths start at the given folder.
    pub apply: fn(&mut T, &Input, &Path) -> Result<(), String>,
    /// The value in force, if it has one, with secrets hidden.
    pub show: fn(&T) -> Option<String>,
}

impl<T: Default> Setting<T> {
    pub fn help(&self) -> &'static str {
        self.doc.trim()
    }

    pub fn default_text(&self) -> Option<String> {
        match self.default_note {
            "" => (self.show)(&T::default()),
            note => Some(note.to_owned()),
        }
    }
}

macro_rules! settings {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            $(
                $(#[doc = $doc:literal])+
                $key:literal $placeholder:literal $field:ident: $type:ty = $default:expr $(=> $note:literal)?;
            )*
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct $name {
            $( $(#[doc = $doc])+ pub $field: $type, )*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $( $field: $default, )* }
            }
        }

        impl $name {
            $(
                $(#[doc = $doc])+
                #[must_use]
                pub fn $field(mut self, value: <$type as $crate::config::value::Value>::Given) -> Self {
                    self.$field = value.into();
                    self
                }
            )*

            pub(crate) const ALL: &[$crate::config::Setting<Self>] = &[$(
                $crate::config::Setting {
                    key: $key,
                    placeholder: $placeholder,
                    default_note: concat!($($note)?),
                    shape: <$type as $crate::config::value::Value>::SHAPE,
                    doc: concat!($($doc),+),
                    apply: |settings, input, base| $crate::config::value::Value::assign(&mut settings.$field, input, base),
                    show: |settings| $crate::config::value::Value::show(&settings.$field),
                },
            )*];
        }
    };
}

/// Makes an enum a setting whose values are the given words.
macro_rules! words {
    ($type:ty { $($word:literal => $variant:ident),+ $(,)? }) => {
        impl $crate::config::value::Scalar for $type {
            const SHAPE: $crate::config::Shape = $crate::config::Shape::Word(&[$($word),+]);

            fn parse(text: &str, _: &std::path::Path) -> Result<Self, String> {
                match text.to_ascii_lowercase().as_str() {
                    $( $word => Ok(Self::$variant), )+
                    _ => Err(format!("expected one of: {}", [$($word),+].join(", "))),
                }
            }

            fn show(&self) -> String {
                match self { $( Self::$variant => $word, )+ }.to_owned()
            }
        }
    };
}

pub(super) use {settings, words};
