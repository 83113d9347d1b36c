//! Weight files behind one parameter index.
